// Reverse-mode differentiation of a formula on scalars, so that its gradient need not be written out.
#pragma once

#include <cmath>
#include <vector>

namespace lowlight::LOWLIGHT_ISA::exposure {

// For each result, in the order computed: the results that it was made from, and its slope in each.
struct TapeEntry {
  int first, second;
  float first_slope, second_slope, gradient;
};
using Tape = std::vector<TapeEntry>;

// A constant, or a value on a tape.
struct Scalar {
  float value;
  Tape* tape = nullptr;
  int index = -1;

  Scalar(float constant = 0) : value(constant) {}

  // A result of `a` and `b`, with its slope in each.
  Scalar(float result, Scalar a, float a_slope, const Scalar& b = {}, float b_slope = 0)
      : value(result), tape(a.tape ? a.tape : b.tape) {
    if (!tape) return;
    index = tape->size();
    tape->push_back({a.index, b.index, a_slope, b_slope, 0});
  }

  static Scalar input(float value, Tape* tape) {
    Scalar origin;
    origin.tape = tape;
    return {value, origin, 0};
  }

  float& gradient() const { return (*tape)[index].gradient; }
};

// Passes the gradients that the outputs have been given back to the inputs.
inline void backpropagate(Tape& tape) {
  for (auto entry = tape.rbegin(); entry != tape.rend(); ++entry) {
    if (entry->first >= 0) tape[entry->first].gradient += entry->first_slope * entry->gradient;
    if (entry->second >= 0) tape[entry->second].gradient += entry->second_slope * entry->gradient;
  }
}

inline Scalar operator+(Scalar a, Scalar b) { return {a.value + b.value, a, 1, b, 1}; }
inline Scalar operator-(Scalar a, Scalar b) { return {a.value - b.value, a, 1, b, -1}; }
inline Scalar operator*(Scalar a, Scalar b) { return {a.value * b.value, a, b.value, b, a.value}; }

inline Scalar operator/(Scalar a, Scalar b) {
  const float quotient = a.value / b.value;
  return {quotient, a, 1 / b.value, b, -quotient / b.value};
}

inline Scalar exp(Scalar x) {
  const float y = std::exp(x.value);
  return {y, x, y};
}

inline Scalar tanh(Scalar x) {
  const float y = std::tanh(x.value);
  return {y, x, 1 - y * y};
}

inline Scalar sigmoid(Scalar x) {
  const float y = 1 / (1 + std::exp(-x.value));
  return {y, x, y * (1 - y)};
}

inline Scalar softplus(Scalar x, float beta) {
  if (beta * x.value > 20) return x;
  const float grown = std::exp(beta * x.value);
  return {std::log1p(grown) / beta, x, grown / (1 + grown)};
}

}  // namespace lowlight::LOWLIGHT_ISA::exposure
