"""The motion, a sensor and one of its readings, as the compiled loop is given them."""

from __future__ import annotations

from typing import Any

from kalmansac._arrays import Floats, Ints, Records
from kalmansac._compile.blocks import Block, array, number, record
from kalmansac._compile.structs import struct
from kalmansac.filter.model.priors import BUDGET, PRIORS

PYTHON, LINEAR = 0, -1  # in place of a formula's number

# One independent part of the motion. Each has the states, inputs and so on after the last one's.
PART = record(formula=int, states=int, inputs=int, noises=int, constants=int)


class FilterModel(Block):
    seed: int = number(int)
    linear: int = number(int)  # whether one transition serves all components
    leading: int = number(int)  # how many states are no lasting errors; they come first
    priors: Any = array(PRIORS)
    budget: Any = array(BUDGET)
    parts: Records = array(PART, "parts")
    constants: Floats = array(float, "constant_count")  # of the parts' formulas


class SensorModel(Block):
    """Component a of a row reads (1 + x[scale]) h(x[columns]), plus x[j] for each bias (a, j)."""

    slot: int = number(int)  # or -1 for no sensor, in a step that only predicts
    formula: int = number(int)  # h
    scale: int = number(int)  # or -1
    curved: int = number(int)  # as `Sensor` has it
    follows: int = number(int)  # likewise
    lasting_seconds: float = number(float)  # as stated, or 0
    lasting_ratios: Floats = array(float, "ratios")  # of the lasting deviation to the white one
    estimated_ratios: Floats = array(float, "ratios")  # the same, of the part that has states
    error_ladder: int = number(int)  # of those states, or -1 if there are none
    white: Floats = array(float, "ratios")  # the stated deviation of the white noise
    columns: Ints = array(int, "columns")
    rotations: Ints = array(int, "rotations", 4)  # of each that a formula reads: its chart, and
    # the places of its angles among the columns
    biases: Ints = array(int, "biases", 2)
    carried: Ints = array(int, "carried", 2)  # (i, j): clone i goes along when state j jumps
    periods: Floats = array(float, "periods")  # of each component, or one for all
    constants: Floats = array(float, "constant_count")  # of the formula


@struct
class Observation:
    """A reading's arrays. One with a single row in place of (rows, ...) serves all rows."""

    z: Floats  # (rows, d)
    std: Floats  # (rows, d), of the white noise
    log_odds: Floats  # (rows,): what the reading states of each row's being true
    decorrelate: Floats  # (rows, d, d), which makes a row's components independent; or empty
    given: Floats  # (rows, any), for the formula
    keys: Floats  # (rows,), of each row's channel; empty for detections
    errors: Ints  # (rows, any): the first state of each lasting error that a row has, or -1
    H: Floats  # (rows, d, n), if the sensor is linear
    sample_size: int  # how many rows place the target, or 0 if it is not to look for one
    charts: Floats  # (rotations, 3, 3); or empty, if the angles are the body's own
