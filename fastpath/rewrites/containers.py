from torch import nn

from ...blocks.afsm import AFSM
from ...blocks.channel_conv import ChannelConv
from ...blocks.confidence import ConfidenceHead
from ..table import rewrite_children_of

rewrite_children_of(nn.Sequential, nn.ModuleList, AFSM, ChannelConv, ConfidenceHead)
