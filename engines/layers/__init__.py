"""The layers that families are wired from. They know `Ops`, and no backend."""

from engines.layers.attention import Attention
from engines.layers.basic import (
    AddPositions,
    Chain,
    FeedForward,
    GatedFeedForward,
    Linear,
    Network,
    Norm,
    Projections,
    Residual,
    layer_norm,
    linear,
    rms_norm,
    stacked,
)
from engines.layers.convolution import HistoryMixer, ShortConvolution, monarch_matrix, short_convolution, taps_by_lag
from engines.layers.experts import Experts
from engines.layers.loud_columns import split_table
from engines.layers.ops import Activation, Layer, Operand, Ops, Rows, Turn, Wiring
from engines.layers.parts import Carry, Columns, Constant, History, KeyValues, Matrix, Scoring, parts_of
from engines.layers.positions import Rotary, rotary
from engines.layers.state_space import StateSpace

__all__ = [
    "Activation", "AddPositions", "Attention", "Carry", "Chain", "Columns", "Constant", "Experts", "FeedForward",
    "GatedFeedForward", "History", "HistoryMixer", "KeyValues", "Layer", "Linear", "Matrix", "Network", "Norm",
    "Operand", "Ops", "Projections", "Residual", "Rotary", "Rows", "Scoring", "ShortConvolution", "StateSpace", "Turn",
    "Wiring", "layer_norm", "linear", "monarch_matrix", "parts_of", "rms_norm", "rotary", "short_convolution",
    "split_table", "stacked", "taps_by_lag",
]  # fmt: skip
