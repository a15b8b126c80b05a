"""A recogniser's offline mode as one graph: a whole trip's samples in, per-step outputs and events out."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import onnx

from imunet.export import CONTRACT_VERSION
from imunet.export.offline import parts
from imunet.export.offline.assembly import assemble
from imunet.export.streaming import UNITS
from imunet.models.joining import Joiner
from imunet.models.recognizer import Recognizer
from imunet.models.stepwise import tail_seconds
from imunet.nn.frontend.framing import MAX_GAP_SECONDS, STEP_SECONDS
from imunet.nn.frontend.plausibility import COMPLAINTS
from imunet.vocabulary import AGGRESSIVE_G, REASONS

MAX_TRIP_SECONDS = 8 * 3600  # of model time; about 1 GB of WebAssembly's memory
PIECE_SAMPLES = 8192  # framed at a time, so that memory follows a trip's length and not its sample rate

# The trip ends in a gap, as in `log_chunks`, which brings out the delayed answers.
_MAIN = """
    last = Constant<value_ints = [-1]>()
    piece = Constant<value_ints = [{piece}]>()
    tail = Constant<value_floats = [{tail:f}]>()
    state_size = Constant<value_ints = [{state_size}]>()
    count = Shape(dt)
    last_index = Add(count, last)
    last_piece = Div(last_index, piece)
    piece_count = Sub(last_piece, last)
    pieces = Squeeze(piece_count)
    fresh = ConstantOfShape(state_size)
    nothing = SequenceEmpty()
    final_state, framed = Loop(pieces, , fresh, nothing) <body = next_piece (
        int64 index, bool going, float[{state_size}] state, seq(float[]) so_far
    ) => (bool going_on, float[{state_size}] next_state, seq(float[]) with_these) {{
        start = Mul(index, piece)
        stop = Add(start, piece)
        some_samples = Slice(samples, start, stop)
        some_dt = Slice(dt, start, stop)
        these, next_state = part.frame(some_samples, some_dt, state)
        with_these = SequenceInsert(so_far, these)
        going_on = Identity(going)
    }}>
    last_sample = Slice(samples, last_index, count)
    gap, state_after_gap = part.frame(last_sample, tail, final_state)
    with_gap = SequenceInsert(framed, gap)
    frames = ConcatFromSequence<axis = 0>(with_gap)
    {outputs} = part.decide(samples, dt, frames, mount, limits)
"""


def offline_graph(model: Recognizer, limits: Mapping[str, float]) -> onnx.ModelProto:
    layout = model.layout(causal=False)
    joiner = Joiner(layout, limits) if layout.tracks else None
    framing, (deciding, outputs) = parts.framing(model), parts.deciding(model, joiner)
    sizes = {"piece": PIECE_SAMPLES, "state_size": framing.state_size}
    graph = assemble(
        {"samples": ["samples", 7], "dt": ["samples"], "mount": [4], "limits": [len(AGGRESSIVE_G)]},
        outputs,
        _MAIN.format(tail=tail_seconds(layout), outputs=", ".join(outputs), **sizes),
        {"frame": framing.model, "sum": parts.summing(), "decide": deciding},
    )
    description = asdict(layout) | {
        "step_seconds": STEP_SECONDS,
        "max_gap_seconds": MAX_GAP_SECONDS,
        "max_trip_seconds": MAX_TRIP_SECONDS,
        "implausible": COMPLAINTS,
        "reasons": REASONS,
        "aggressive": limits,
        "limits": list(AGGRESSIVE_G),  # the order of that input
        "units": UNITS,
    }
    description |= joiner.description() if joiner else {}
    onnx.helper.set_model_props(
        graph, {"imunet": json.dumps({"contract": "offline", "version": CONTRACT_VERSION} | description)}
    )
    return graph
