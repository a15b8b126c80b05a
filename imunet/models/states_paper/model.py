"""The states paper's pipeline: Kalman filter, window statistics, a discrete HMM, statistics of its path, an RBF SVM."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.models.base import Layout, Outputs
from imunet.models.feed import Chunks, log_frames, mount_tensor
from imunet.models.stepwise import StepModel
from imunet.nn import HMM, CategoricalEmissions, KalmanFilter, KernelSVM
from imunet.nn.codebook import Codebook
from imunet.nn.frontend.aligned import Aligned
from imunet.nn.frontend.framing import FRAME_RATE, STEP_SECONDS, Channels
from imunet.nn.memory import Memory
from imunet.nn.window_statistics import WindowStatistics, path_statistics
from imunet.registry import register
from imunet.vocabulary import STATES

RATES = (5, 10, 25, 50)  # Hz
PATH_WINDOW = 25  # samples
CHUNK_STEPS = 3000
# Any other class is a manoeuvre, with an entry, a core and an exit to either side.
HIDDEN_STATES, MANOEUVRE_STATES = {"stationary": 1, "straight": 3}, 6


class Calibrated(NamedTuple):
    signals: Tensor  # (batch, steps, 10, 6): acceleration less gravity, and rate, in vehicle axes; 0 where invalid
    aligned: Aligned

    @property
    def valid(self) -> Tensor:
        """(batch, steps), 1 or 0."""
        return (self.aligned.reason[..., 0] == 0).to(self.signals.dtype)


@register("states_paper")
class StatesPaper(StepModel):
    """Motion states, and no events. A whole log gets Viterbi's path, and a stream a fixed-lag one.

    Args:
        states: the classes.
        rate: samples a second of the statistics and the HMM: 5, 10, 25 or 50.
        windows: seconds in each window of statistics, rounded to a multiple of 0.4.
        width: dimensions of the codebook.
        symbols: the size of the codebook.
        vectors: the SVM's budget of support vectors.
        lag: seconds by which a stream's Viterbi decides late.
    """

    membership: Tensor

    def __init__(
        self,
        states: Sequence[str] = STATES,
        rate: int = 5,
        windows: Sequence[float] = (2.0,),
        width: int = 16,
        symbols: int = 256,
        vectors: int = 128,
        lag: float = 2.0,
    ) -> None:
        super().__init__()
        if rate not in RATES or not windows or not all(0.4 <= seconds <= 20 for seconds in windows):
            raise InputError(f"rate must be one of {RATES}, and each of the windows from 0.4 to 20 s")
        if min(width, symbols, vectors) < 1 or not 0 <= lag <= 20:
            raise InputError("width, symbols and vectors must be 1 or more, and lag from 0 to 20 s")
        self.name, self.states = self.kind, list(states)
        self.config = {"states": self.states, "rate": rate, "windows": list(windows), "width": width}
        self.config |= {"symbols": symbols, "vectors": vectors, "lag": lag}
        self.per_step, self.lag_steps = round(rate * STEP_SECONDS), round(lag / STEP_SECONDS)
        reaches = [round(seconds / 2 / STEP_SECONDS) for seconds in windows]
        # In steps. A step's last sample ends half a step after its centre, and a window's centre is such an end.
        self.statistics_delay, self.path_delay = max(reaches) - 1, -(-(PATH_WINDOW // 2) // self.per_step)
        self.hidden_counts = [HIDDEN_STATES.get(name, MANOEUVRE_STATES) for name in states]
        membership = torch.eye(len(states)).repeat_interleave(torch.tensor(self.hidden_counts), 0)
        self.register_buffer("membership", membership, persistent=False)

        self.kalman = KalmanFilter.acceleration_angle_rate(1 / FRAME_RATE, angle_measured=False)
        self.statistics = WindowStatistics(FRAME_RATE // rate, [reach * self.per_step for reach in reaches])
        hidden = len(membership)
        self.codebook = Codebook(self.statistics.out_features, width, symbols)
        self.hmm = HMM(hidden, CategoricalEmissions(hidden, symbols))
        self.svm = KernelSVM(hidden * (hidden + 2), len(states), vectors)

    @property
    def emissions(self) -> CategoricalEmissions:
        return self.hmm.emissions  # type: ignore[return-value]

    def layout(self, causal: bool) -> Layout:
        return Layout(self.states, {}, self.statistics_delay + self.path_delay + causal * self.lag_steps)

    def calibrate_log(self, chunks: Chunks, mount: str) -> Calibrated:
        """A whole log in vehicle axes."""
        frames = list(log_frames(self.framer, chunks, self.device))
        aligned = self.front_end.align(self.front_end.gather(frames), mount_tensor(mount, self.device), causal=False)
        return _calibrated(torch.cat(frames, 1), aligned)

    def denoise(self, signals: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Filtered acceleration and rate (batch, frames, 6), and each frame's change of angle (batch, frames, 3)."""
        batch = signals.shape[0]
        mean = memory.recall("mean", (batch, 9), signals)
        # The covariance does not depend on the data, so the batch shares one.
        covariance = memory.recall("covariance", (1, 9, 9), signals)
        covariance = covariance + (covariance[:, :1, :1] == 0) * self.kalman.initial_covariance
        result = self.kalman.filter(signals.reshape(batch, -1, 6), state=(mean, covariance), missing=False)
        accel, angle, rate = result.means.split(3, -1)
        # Each chunk counts its angles from 0, so that a long stream keeps its precision.
        memory.store("mean", result.means[:, -1] * mean.new_tensor([1, 1, 1, 0, 0, 0, 1, 1, 1]))
        memory.store("covariance", result.covariances[:1, -1])
        return torch.cat([accel, rate], -1), angle - nn.functional.pad(angle, (0, 0, 1, 0))[:, :-1]

    def describe(self, signals: Tensor, memory: Memory) -> Tensor:
        """Calibrated `signals` to window statistics (batch, samples, features), `statistics_delay` steps late."""
        parts = [signals] if torch.compiler.is_exporting() else signals.split(CHUNK_STEPS, 1)
        described = [self.statistics(*self.denoise(part, memory / "kalman"), memory / "statistics") for part in parts]
        return torch.cat(described, 1)

    def by_sample(self, column: Tensor, memory: Memory) -> Tensor:
        """A value for each step (batch, steps), lined up with `describe`'s samples. It is 0 before the first step."""
        repeated = column[..., None].expand(-1, -1, self.per_step).reshape(column.shape[0], -1)
        return memory.delay("column", repeated, self.statistics_delay * self.per_step + self.per_step // 2)

    def observe(self, statistics: Tensor, valid: Tensor, memory: Memory) -> Tensor:
        """The symbols (batch, samples), which are -1 where the step is not `valid` (batch, steps)."""
        return torch.where(self.by_sample(valid, memory / "valid") > 0.5, self.codebook(statistics), -1)

    def one_hot(self, path: Tensor) -> Tensor:
        """(batch, samples) to (batch, samples, hidden states); zeros for -1."""
        return (path[..., None] == torch.arange(self.hmm.num_states, device=path.device)).to(self.membership.dtype)

    def path_features(self, states: Tensor, memory: Memory) -> Tensor:
        """Hidden `states` (batch, samples, K) to the SVM's input (batch, steps, features), `path_delay` steps later."""
        spare = self.path_delay * self.per_step - PATH_WINDOW // 2
        history = memory.extend("path", memory.delay("centring", states, spare), PATH_WINDOW - 1)
        return path_statistics(history[:, self.per_step - 1 :], PATH_WINDOW, self.per_step)

    def forward(self, frames: Tensor, mount: Tensor, memory: Memory) -> dict[str, Tensor]:
        calibrated = _calibrated(frames, self.front_end(frames, mount, memory / "front_end"))
        symbols = self.observe(self.describe(calibrated.signals, memory), calibrated.valid, memory)
        lag = self.lag_steps * self.per_step
        state = memory.recall("viterbi", (frames.shape[0], lag + 2, self.hmm.num_states), frames)
        path, state = self.hmm.fixed_lag_viterbi(symbols, lag, state)
        memory.store("viterbi", state)
        return self._outputs(self.svm(self.path_features(self.one_hot(path), memory)), calibrated, True, memory)

    def run(self, chunks: Chunks, mount: str, causal: bool) -> Outputs:
        if causal:
            return super().run(chunks, mount, causal)
        with torch.inference_mode():
            calibrated, memory = self.calibrate_log(chunks, mount), Memory()
            pieces = zip(calibrated.signals.split(CHUNK_STEPS, 1), calibrated.valid.split(CHUNK_STEPS, 1), strict=True)
            symbols = [self.observe(self.describe(signals, memory), valid, memory) for signals, valid in pieces]
            paths = self.hmm.viterbi(torch.cat(symbols, 1)).path.split(CHUNK_STEPS * self.per_step, 1)
            logits = torch.cat([self.svm(self.path_features(self.one_hot(path), memory)) for path in paths], 1)
            return {
                name: rows[0].cpu().numpy() for name, rows in self._outputs(logits, calibrated, False, memory).items()
            }

    def _outputs(self, logits: Tensor, calibrated: Calibrated, causal: bool, memory: Memory) -> dict[str, Tensor]:
        aligned = calibrated.aligned
        judged = torch.stack([calibrated.valid, aligned.reason[..., 0]], -1)
        valid, reason = memory.delay("judged", judged, self.layout(causal).state_delay).unbind(-1)
        return {
            "state_probs": logits.softmax(-1),
            "state_valid": valid,
            "state_reason": reason,
            "motion": torch.cat([aligned.forward * aligned.sure, aligned.left * aligned.sure, aligned.yaw], -1)
            * aligned.valid,
            "event_valid": calibrated.valid,
            "mount_matrix": aligned.sure_mount,
            "mount_known": (aligned.sure * aligned.valid)[..., 0],
        }


def _calibrated(frames: Tensor, aligned: Aligned) -> Calibrated:
    channels = Channels.of(frames)
    turned = aligned.turn(torch.cat([channels.accel, channels.gyro], -1))
    return Calibrated(turned * aligned.valid[..., None] * channels.valid, aligned)
