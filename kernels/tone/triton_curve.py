"""From an image's settings and overview to its tone curve, and back, in Triton. reference.py explains the numbers.

One program serves an image. The curve is a table of rows, each with a value for every channel.
"""

from typing import Any

import triton
import triton.language as tl

from ..triton_common import kernel
from ..triton_maps import at_least, ramp, read, run_of_pixels, tanh, write

# The shade is made from offset + slope * light. The last row is followed by one for each further step.
LIFT, TOE, LOG_GAIN, LATITUDE, OFFSET, SLOPE, KNEE, SATURATION, STEPS = map(tl.constexpr, range(9))
_PIXELS, _TILES = tl.constexpr(512), tl.constexpr(128)  # of the overview, and of the sums, at a time
_FLOOR = tl.constexpr(1 / 255)


@triton.jit
def _overview_tile(overview: tl.tuple, run: tl.tensor, sizes: tl.tuple, lanes: tl.constexpr) -> tuple[Any, ...]:
    y, x, exists = run_of_pixels(run, sizes[1], sizes[2], _PIXELS)
    channel = tl.arange(0, lanes)[:, None]
    return at_least(read(overview, tl.program_id(0), channel, y, x, exists & (channel < sizes[0])), 0.0), exists


@triton.jit
def _statistics(overview: tl.tuple, sizes: tl.tuple, lanes: tl.constexpr) -> tuple[Any, ...]:
    """The mean level; and for RGB, how colourful and how uneven the photo is, and the shadows' mean level."""
    channel, pixels = tl.arange(0, lanes)[:, None], sizes[1] * sizes[2]
    weight = tl.where(channel == 0, 0.299, tl.where(channel == 1, 0.587, 0.114))
    levels = tl.zeros((_PIXELS,), tl.float32)
    chromas, shadows, lit, shadow_levels = levels, levels, levels, levels
    for run in range(tl.cdiv(pixels, _PIXELS)):
        x, exists = _overview_tile(overview, run, sizes, lanes)
        grey, luma = tl.sum(x, 0) / sizes[0], tl.sum(weight * x, 0)
        shadow = tl.where(exists, ramp(luma, 0.22, 0.16), 0.0)
        chromas += tl.sum(tl.where(channel < sizes[0], tl.abs(x - grey), 0.0), 0) / sizes[0]
        levels, shadows, shadow_levels = levels + grey, shadows + shadow, shadow_levels + shadow * luma
        lit += ramp(luma, 0.58, 0.68)
    level, shadow_share = tl.sum(levels) / pixels, tl.sum(shadows) / pixels
    colourful = ramp(tl.sum(chromas) / pixels / (level + _FLOOR), 0.003, 0.02)
    uneven = ramp(shadow_share, 0.14, 0.2) * ramp(tl.sum(lit) / pixels, 0.015, 0.045)
    return level, colourful, uneven, tl.sum(shadow_levels) / pixels / (shadow_share + 1e-3) + _FLOOR


@triton.jit
def _overshoot(log_gain: tl.tensor, overview: tl.tuple, sizes: tl.tuple, lanes: tl.constexpr) -> tl.tensor:
    """As a multiple of what is tolerated."""
    sums, pixels = tl.zeros((lanes, _PIXELS), tl.float32), sizes[1] * sizes[2]
    for run in range(tl.cdiv(pixels, _PIXELS)):
        sums += at_least(tl.exp(log_gain) * _overview_tile(overview, run, sizes, lanes)[0] - 1.0, 0.0)
    return tl.sum(sums) / pixels / sizes[0] / 0.04


@triton.jit
def _towards_grey(values: tl.tensor, colourful: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """Its matrix is symmetric, so it is also its own backward pass."""
    if spec.follows_light:
        grey = tl.sum(values) / 3
        values = tl.where(tl.arange(0, spec.lanes) < 3, grey + colourful * (values - grey), 0.0)
    return values


@triton.jit
def _setting(table: tl.tuple, index: tl.tensor) -> tl.tensor:
    return read(table, tl.program_id(0), index, 0, 0, True)


@triton.jit
def _bounded(settings: tl.tuple, first: tl.tensor, colourful: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """A setting for each channel, from -1 to 1."""
    channel = tl.arange(0, spec.lanes)
    values = read(settings, tl.program_id(0), first + channel, 0, 0, channel < spec.channels)
    return tanh(_towards_grey(values, colourful, spec))


@triton.jit
def _bounded_backward(
    grads: tl.tuple, first: tl.tensor, bounded: tl.tensor, grad: tl.tensor, colourful: tl.tensor, spec: tl.constexpr
) -> None:
    channel = tl.arange(0, spec.lanes)
    values = _towards_grey(grad * (1.0 - bounded * bounded), colourful, spec)
    write(grads, tl.program_id(0), first + channel, 0, 0, channel < spec.channels, values)


@triton.jit
def _store_row(curve: tl.tensor, row: tl.tensor, values: tl.tensor, spec: tl.constexpr) -> None:
    first = (tl.program_id(0).to(tl.int64) * (STEPS + spec.steps) + row) * spec.lanes
    tl.store(curve + first + tl.arange(0, spec.lanes), values)


@triton.jit
def _row_gradient(sums: tl.tensor, tiles: tl.tensor, row: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """`sums` is (images, rows, tiles, lanes)."""
    first = (tl.program_id(0).to(tl.int64) * (STEPS + spec.steps) + row) * tiles
    total = tl.zeros((_TILES, tl.constexpr(spec.lanes)), tl.float32)
    for start in range(0, tiles, _TILES):
        tile = start + tl.arange(0, _TILES)[:, None]
        total += tl.load(sums + (first + tile) * spec.lanes + tl.arange(0, spec.lanes), tile < tiles, 0.0)
    return tl.sum(total, 0)


@kernel
def tone_curve(
    settings: tl.tuple,
    overview: tl.tuple,
    local: tl.tuple | None,
    curve: tl.tensor | None,
    sums: tl.tensor | None,
    grad_settings: tl.tuple | None,
    grad_local: tl.tuple | None,
    view_channels: tl.tensor,
    view_height: tl.tensor,
    view_width: tl.tensor,
    tiles: tl.tensor,
    spec: tl.constexpr,
) -> None:
    """Fills `curve`; or, given the tiles' `sums` of the curve's gradient, the gradients of the settings."""
    image, sizes = tl.program_id(0), (view_channels, view_height, view_width)
    first_black: tl.constexpr = 2 + spec.channels
    saturation_at: tl.constexpr = 2 + 2 * spec.channels
    level, colourful, uneven, shadow_level = _statistics(overview, sizes, spec.view_lanes)
    wanted = _setting(settings, 0) + tl.log(0.45 / (level + _FLOOR))
    falling = tl.exp(-12.0 * tl.abs(wanted))
    softness = tl.where(falling < 1e-3, falling - 0.5 * falling * falling, tl.log(1.0 + falling))
    log_gain = at_least(wanted, 0.0) + softness / 12
    exposure_slope = tl.where(wanted < 0, falling, 1.0) / (1.0 + falling)
    if spec.follows_light:
        exposure_slope = tl.where(log_gain > 5.5, 0.0, exposure_slope)
        log_gain = tl.where(log_gain > 5.5, 5.5, log_gain)

    if local is None:
        lit_log_gain, uneven, offset, slope = log_gain, 0.0, 0.0, 1.0
    else:
        opening, sparing, raising = tanh(_setting(local, 0)), tanh(_setting(local, 1)), tanh(_setting(local, 2))
        log_gain = (1.0 - uneven) * log_gain + uneven * (tl.log(0.37 / shadow_level) + 0.12 * opening)
        excess = _overshoot(log_gain, overview, sizes, spec.view_lanes) * tl.exp(1.5 * sparing)
        kept = 1.0 / (1.0 + excess * excess)
        lit_log_gain, span = log_gain * (1.0 - uneven) * kept, log_gain / 0.87 + 0.2
        ceiling = tl.log(0.56) + 0.05 * (raising - span)
        offset, slope = 2.0 * ceiling / span - 1.0, -2.0 / span

    overshoot = _overshoot(lit_log_gain, overview, sizes, spec.view_lanes)
    firmness, fade, full_fade = 1.0 / (1.0 + overshoot * overshoot), tanh(lit_log_gain), tanh(log_gain)
    colour, black = _bounded(settings, 2, colourful, spec), _bounded(settings, first_black, colourful, spec)
    hardness = tl.sigmoid(_setting(settings, 1) + 2.0)
    vividness = tl.sigmoid(_setting(settings, saturation_at) - tl.log(4.0))
    tinted = 0.5 * (log_gain + lit_log_gain + fade * colour)
    most_lift = 0.4 * (1.0 - uneven) * tl.exp(-log_gain if spec.follows_light else -tinted)
    lift = most_lift * full_fade * black

    if sums is None:
        _store_row(curve, LIFT, lift, spec)
        _store_row(curve, TOE, tl.clamp(1e4 * lift, 1e-4, 0.01) if spec.follows_light else 0.0, spec)
        _store_row(curve, LOG_GAIN, tinted, spec)
        _store_row(curve, LATITUDE, 0.5 * (log_gain - lit_log_gain if spec.follows_light else log_gain), spec)
        _store_row(curve, OFFSET, offset, spec)
        _store_row(curve, SLOPE, slope, spec)
        _store_row(curve, KNEE, 0.95 * at_least(firmness * hardness, uneven), spec)
        _store_row(curve, SATURATION, fade * (1.25 * vividness - 0.25), spec)
        for step in range(spec.steps):
            bend = _bounded(settings, saturation_at + 1 + step * spec.channels, colourful, spec)
            _store_row(curve, STEPS + step, firmness * fade * bend, spec)
    else:
        of_lift, of_tinted = _row_gradient(sums, tiles, LIFT, spec), _row_gradient(sums, tiles, LOG_GAIN, spec)
        of_latitude = tl.sum(_row_gradient(sums, tiles, LATITUDE, spec))
        of_saturation = tl.sum(_row_gradient(sums, tiles, SATURATION, spec))
        of_log_gain = tl.sum(of_lift * most_lift * black) * (1.0 - full_fade * full_fade) + 0.5 * of_latitude
        if spec.follows_light:
            of_log_gain, of_lit = of_log_gain - tl.sum(of_lift * lift), -0.5 * of_latitude
        else:
            of_tinted, of_lit = of_tinted - of_lift * lift, 0.0
        of_fade = 0.5 * tl.sum(of_tinted * colour) + of_saturation * (1.25 * vividness - 0.25)
        for step in range(spec.steps):
            first = saturation_at + 1 + step * spec.channels
            bend = _bounded(settings, first, colourful, spec)
            of_bend = firmness * _row_gradient(sums, tiles, STEPS + step, spec)
            of_fade += tl.sum(of_bend * bend)
            _bounded_backward(grad_settings, first, bend, of_bend * fade, colourful, spec)
        _bounded_backward(grad_settings, 2, colour, 0.5 * fade * of_tinted, colourful, spec)
        _bounded_backward(grad_settings, first_black, black, of_lift * most_lift * full_fade, colourful, spec)
        of_hardness = tl.where(firmness * hardness < uneven, 0.0, tl.sum(_row_gradient(sums, tiles, KNEE, spec)))
        write(grad_settings, image, 1, 0, 0, True, of_hardness * 0.95 * firmness * hardness * (1.0 - hardness))
        of_vividness = 1.25 * fade * of_saturation
        write(grad_settings, image, saturation_at, 0, 0, True, of_vividness * vividness * (1.0 - vividness))

        of_log_gain += 0.5 * tl.sum(of_tinted)
        of_lit += 0.5 * tl.sum(of_tinted) + of_fade * (1.0 - fade * fade)
        if local is None:
            of_log_gain += of_lit
        else:
            of_ceiling = 2.0 * tl.sum(_row_gradient(sums, tiles, OFFSET, spec)) / span
            of_slope = tl.sum(_row_gradient(sums, tiles, SLOPE, spec))
            of_span = -(of_slope * slope + of_ceiling * ceiling) / span - 0.05 * of_ceiling
            of_log_gain += of_span / 0.87 + of_lit * (1.0 - uneven) * kept
            if grad_local is not None:
                of_sparing = -3.0 * of_lit * lit_log_gain * kept * excess * excess
                write(grad_local, image, 0, 0, 0, True, 0.12 * uneven * of_log_gain * (1.0 - opening * opening))
                write(grad_local, image, 1, 0, 0, True, of_sparing * (1.0 - sparing * sparing))
                write(grad_local, image, 2, 0, 0, True, 0.05 * of_ceiling * (1.0 - raising * raising))
        write(grad_settings, image, 0, 0, 0, True, of_log_gain * (1.0 - uneven) * exposure_slope)
