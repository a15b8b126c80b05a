"""The driver: a chain of moves becomes speed and yaw rate."""

import numpy as np

from imunet.simulate.noise import RATE, add_at, choose, log_uniform, pulse
from imunet.simulate.plan import Path, Plan
from imunet.simulate.scenarios import ROADS, Scenario

GRIP = (7.8, 10.8)  # m/s² that good tyres hold


class Driver(Plan):
    """Plans speed first, since steering depends on it. Public methods without arguments are the moves."""

    def __init__(self, rng: np.random.Generator, scenario: Scenario) -> None:
        super().__init__(rng, scenario)
        self.temper = log_uniform(rng, *scenario.temper)
        self.pace = rng.uniform(0.8, 1.25)
        self.gears = rng.random() < 0.5
        self._enter_road()
        self.speed = self._cruising_speed() if rng.random() < 0.7 else 0.0
        self.parked_from = 0  # the step at which a drive that parks is over

    def drive(self, count: int, boarded: int = 0, park_from: int | None = None) -> Path:
        """Drive for `count` steps. The car stands until `boarded`, and stops for good soon after `park_from`."""
        backs_out = bool(self.scenario.backs_out) and self.rng.random() < self.scenario.backs_out
        if boarded or backs_out:
            self.speed = 0.0
        if not self.speed:
            self._wait(boarded / RATE + log_uniform(self.rng, 2, 20 if boarded or backs_out else 60))
            if backs_out:
                self._back_out()
            self._reach(self._cruising_speed())
        while self.now < (count if park_from is None else park_from):
            if self.rng.random() < 0.06:
                self._enter_road()
                self._reach(self._cruising_speed())
            getattr(self, choose(self.rng, self.scenario.moves or self.road.moves))()
        if park_from is not None:
            self._halt(log_uniform(self.rng, 2, 15))
            self.parked_from = self.now
            self._wait(max(count - self.now, 0) / RATE)
        self._settle(1)
        path = self._steer(np.concatenate(self.speeds))
        changes = [(start, min(end, count), side) for start, end, side in path.lane_changes if start + RATE < count]
        return Path(path.speed[:count], path.yaw_rate[:count], path.road_yaw_rate[:count], changes)

    def cruise(self) -> None:
        self._wait(log_uniform(self.rng, 2, 8 + self.speed))

    def change_speed(self) -> None:
        if self.rng.random() < 0.5:
            self._reach(self.speed * self.rng.uniform(0.25, 0.85))
            self._wait(log_uniform(self.rng, 0.2, 6))
        self._reach(self._cruising_speed())
        self._wait(log_uniform(self.rng, 0.2, 5))

    def stop(self) -> None:
        self._halt(log_uniform(self.rng, 1, 70))
        if self.rng.random() < 0.4:
            self._corner(self.rng.normal(90, 12))
        else:
            self._reach(self._cruising_speed())

    def turn(self) -> None:
        self._corner(self.rng.normal(90, 10) if self.rng.random() < 0.7 else self.rng.uniform(50, 130))

    def small_turn(self) -> None:
        self._corner(self.rng.uniform(15, 65))

    def u_turn(self) -> None:
        self._corner(self.rng.uniform(145, 215) if self.rng.random() < 0.8 else self.rng.uniform(180, 300))

    def lane_change(self) -> None:
        self._change_lane(self._side(), self._hard() or (self.speed < 16 and self.rng.random() < 0.2))
        if self.rng.random() < 0.2:
            self._reach(self._cruising_speed())
        self._settle(self.rng.uniform(0.5, 6))

    def weave(self) -> None:
        """Sudden lane changes in quick succession."""
        side, alternate = self._side(), self.rng.random() < 0.5
        for _ in range(self.rng.integers(2, 4)):
            self._change_lane(side, hard=True)
            self._settle(log_uniform(self.rng, 0.2, 5))
            side = -side if alternate else side

    def dodge(self) -> None:
        """Move within the lane, around a parked car or a pothole."""
        metres = self._side() * self.rng.uniform(0.3, 1.4)
        for shift in (metres, -metres * self.rng.uniform(0.5, 1))[: self.rng.integers(1, 3)]:
            self._shift(self.rng.uniform(2.8, 6.5), shift, lane_change=False)
            self._settle(log_uniform(self.rng, 0.05, 4))

    def bend(self) -> None:
        seconds = log_uniform(self.rng, max(3, self.speed - 14), 6 + 1.6 * self.speed)
        self._wait(max(self.curve_free - self.now, 0) / RATE)
        self.curve_free = self.now + int(seconds * RATE)
        self._curve(seconds, self._side() * log_uniform(self.rng, *self.road.bend_accel))
        if self.speed < 20 or self.rng.random() < 0.4:  # on fast roads, other moves go on through the curve
            if self.rng.random() < 0.3:
                self._reach(self._cruising_speed())
            self._settle()

    def s_bend(self) -> None:
        accel = self._side() * log_uniform(self.rng, 0.5, self.road.bend_accel[1] + 0.5)
        for _ in range(self.rng.integers(2, 4)):
            # Each half carries the car well over a lane's width sideways.
            self._curve(np.sqrt(self.rng.uniform(30, 100) / abs(accel)), accel)
            self._settle(self.rng.uniform(-0.7, 1))
            accel *= -self.rng.uniform(0.7, 1.4)
        self._settle()

    def wind(self) -> None:
        """Corner after corner at one speed, as in a car park or a housing estate."""
        self._settle()
        self._reach(self.rng.uniform(3.5, 10))
        side = self._side()
        for _ in range(self.rng.integers(2, 5)):
            side = -side if self.rng.random() < 0.35 else side
            degrees = self.rng.uniform(50, 120) if self.rng.random() < 0.8 else self.rng.uniform(140, 200)
            self._arc(self.now, side * degrees, min(self.rng.uniform(1.3, 3.2) / self.speed, 0.6))
            self._settle(self.rng.uniform(-1.6, 1))
        self._settle()
        self._reach(self._cruising_speed())

    def roundabout(self) -> None:
        side = self._side()
        self._settle()
        self._reach(self.rng.uniform(4.5, 9))
        entry, leave = self.rng.uniform(20, 55, 2)
        for degrees in (-entry, entry + leave + self.rng.choice([0, 0, 90, 180]), -leave):
            self._arc(self.now, side * degrees, self.rng.uniform(2, 3.5) / self.speed)
            self._settle(-0.4)
        self._reach(self._cruising_speed())
        self._settle()

    def creep(self) -> None:
        for _ in range(self.rng.integers(2, 6)):
            self._halt(log_uniform(self.rng, 1, 15))
            self._reach(self.rng.uniform(0.7, 4), log_uniform(self.rng, 0.4, 1.4))
            self._wait(log_uniform(self.rng, 0.5, 15))
        self._reach(self._cruising_speed())

    def park(self) -> None:
        """Stop, back up around a corner, and leave."""
        self._halt(self.rng.uniform(1, 30))
        self._reach(-self.rng.uniform(0.6, 2), self.rng.uniform(0.4, 0.8))
        self._arc(self.now, self._side() * self.rng.uniform(5, 95), abs(self.speed) / self.rng.uniform(5, 9))
        self._settle()
        self._reach(0, self.rng.uniform(0.4, 0.8))
        self._wait(self.rng.uniform(1, 20))
        self._reach(self._cruising_speed())

    def slalom(self) -> None:
        """Left and right between cones, at the limit of grip."""
        rng, side = self.rng, self._side()
        self._settle()
        self._reach(rng.uniform(11, 22), rng.uniform(3, 6))
        grip = rng.uniform(*GRIP)
        for _ in range(rng.integers(3, 8)):
            metres = rng.uniform(2.5, 6)
            self.even_shifts.add(self.now)
            # Each shift runs into the next, which with the roll of the body adds a third to the peak that is felt.
            seconds = np.sqrt(2 * np.pi * metres / grip * 1.33)
            self._shift(seconds, side * metres, lane_change=True)
            self._wait(seconds * 0.6)
            side = -side
        self._settle(rng.uniform(0, 2))

    def hairpin(self) -> None:
        """Brake late, corner at the limit of grip, and power out."""
        rng = self.rng
        self._settle()
        grip, radius = rng.uniform(*GRIP), log_uniform(rng, 7, 40)
        self._reach(float(np.sqrt(grip * radius)), rng.uniform(4, 6) if self.speed**2 < grip * radius else grip)
        seconds = self._arc(self.now, self._side() * rng.uniform(60, 220), 0.9 * self.speed / radius)
        self._wait(seconds * 0.85)
        self._reach(self.speed + rng.uniform(3, 10), rng.uniform(3, 6))

    def chicane(self) -> None:
        """Long corners at the limit of grip, with a flick from each into the next."""
        rng, side = self.rng, self._side()
        self._settle()
        self._reach(rng.uniform(10, 22), rng.uniform(3, 6))
        grip, is_busy, speed = rng.uniform(*GRIP), rng.random() < 0.7, self.speed
        for _ in range(rng.integers(2, 7)):
            seconds, flick = log_uniform(rng, 2, 9), rng.uniform(0.5, 1)
            shape = pulse(seconds, flick / seconds, flick / seconds)
            self._add_arc(self.now, shape, side * 0.9 * grip / speed * shape.sum() / RATE)
            if is_busy:
                self._work_pedals(self.now + len(shape) - int(flick * RATE), speed + 1)
            self._settle(-flick * rng.uniform(0.3, 1))
            side = -side
        self._settle()

    def launch(self) -> None:
        """An emergency stop, then a standing start."""
        self._settle()
        self._reach(0, self.rng.uniform(*GRIP))
        self._wait(log_uniform(self.rng, 1, 15))
        self._reach(self.rng.uniform(14, 28), self.rng.uniform(4.5, 9))

    def stab(self) -> None:
        """Jabs of a second or so at either pedal, as in a race or a near miss, often with the wheel turned."""
        rng = self.rng
        if rng.random() < 0.5:
            self._settle()
            self._curve(rng.uniform(3, 9), self._side() * rng.uniform(1, 8))
        for _ in range(rng.integers(1, 5)):
            brakes = self.speed > 8 and rng.random() < self.speed / 25
            self._jab(rng.uniform(0.9, 2.2), -rng.uniform(3, 9.5) if brakes else rng.uniform(2, 5.5))
            self._wait(log_uniform(rng, 0.1, 5))

    def _work_pedals(self, until: int, fastest: float) -> None:
        """On and off the pedals up to the step `until`, as in a race. Speed stays under `fastest`."""
        rng = self.rng
        while (left := (until - self.now) / RATE) > 0.6:
            seconds, spare = min(log_uniform(rng, 0.5, 2.2), left), fastest - self.speed
            brakes = spare < rng.uniform(1, 4)
            self._jab(seconds, -log_uniform(rng, 1, 8) if brakes else min(rng.uniform(1, 5), 1.3 * spare / seconds))

    def _back_out(self) -> None:
        """Leave a parking place or a driveway in reverse, straight or around a corner."""
        rng = self.rng
        self._reach(-rng.uniform(0.7, 3), rng.uniform(0.4, 1.4))
        self._wait(log_uniform(rng, 0.2, 5))
        if rng.random() < 0.75:
            self._arc(self.now, self._side() * rng.uniform(30, 100), abs(self.speed) / rng.uniform(4.5, 9))
            self._settle(-1)
        self._reach(0, rng.uniform(0.5, 1.6))
        self._wait(log_uniform(rng, 0.7, 6))

    def _enter_road(self) -> None:
        self.road = ROADS[self.rng.choice(self.scenario.roads)]

    def _cruising_speed(self) -> float:
        return min(self.rng.uniform(*self.road.speed), self.scenario.build.top_speed)

    def _side(self) -> int:
        return 1 if self.rng.random() < 0.5 else -1

    def _hard(self) -> bool:
        return self.rng.random() < self.temper

    def _halt(self, seconds: float) -> None:
        self._settle()
        if self.speed > 4 and self.rng.random() < 0.3:  # rolls up to the line
            self._reach(self.rng.uniform(0.8, 0.5 * self.speed))
            self._wait(self.rng.uniform(0, 4))
        self._reach(0)
        self._wait(seconds)

    def _reach(self, target: float, peak: float | None = None) -> None:
        """Change speed with one press of a pedal, which peaks near `peak` m/s²."""
        rng, change = self.rng, target - self.speed
        if peak is None:
            if self._hard():
                peak = rng.uniform(2.5, 4.5) if change > 0 else rng.uniform(3, 8)
            elif rng.random() < (0.5 if self.speed > 20 else 0.15):
                peak = rng.uniform(0.25, 1.3)
            else:
                peak = self.pace * (rng.uniform(1.2, 2.6) if change > 0 else rng.uniform(1.2, 3.2))
            peak *= self.scenario.build.agility
            if change > 0:
                peak *= min(1, 18 / (self.speed + target) * 2)  # engine power
        seconds = max(abs(change) / peak * 1.4, 1.5)
        rise = min(rng.uniform(0.4, 2.5) / seconds, 0.5)
        fall = min((rng.uniform(0.2, 1.5) if target == 0 else rng.uniform(0.6, 4)) / seconds, 0.5)
        shape = pulse(seconds, rise, fall)
        knots = rng.uniform(0.65, 1.2, int(seconds / 2) + 2)
        knots *= np.linspace(1, rng.uniform(0.3, 1) if change > 0 else rng.uniform(0.5, 1.8), len(knots))
        shape *= np.interp(np.linspace(0, len(knots) - 1, len(shape)), np.arange(len(knots)), knots)
        if self.gears and change > 4:
            torque = np.ones_like(shape)
            for at in np.arange(rng.uniform(1.5, 3.5), seconds - 1, rng.uniform(2.5, 5)):
                add_at(torque, int(at * RATE), -rng.uniform(0.5, 1.1) * pulse(rng.uniform(0.6, 1.4), 0.4, 0.4))
            shape *= torque
        stretch = max(abs(change) * RATE * shape.max() / shape.sum() / peak, 1)
        shape = np.interp(np.arange(0, len(shape), 1 / stretch), np.arange(len(shape)), shape)
        self._append(self.speed + change * np.cumsum(shape) / shape.sum())
        self.speed = target

    def _corner(self, degrees: float) -> None:
        """Slow for a junction, often into it, and speed up on the way out."""
        rng = self.rng
        self._settle()
        accel = rng.uniform(3.5, 7) if self._hard() else self.pace * rng.uniform(1.2, 3.2)
        radius = log_uniform(rng, 5, 14 if degrees > 135 else 25 if degrees > 65 else 50)
        radius *= 3 if rng.random() < 0.08 else 1  # a slip road
        speed = float(np.sqrt(self.scenario.build.agility * accel * radius))
        began = self.now
        if not self.speed:
            self._reach(speed)
            start = began + int(rng.uniform(0, 0.7) * (self.now - began))
        else:
            self._reach(min(speed, self.speed))
            start = max(began, self.now - int(rng.uniform(-0.5, 2.5) * RATE))
        side = self._side()
        seconds = self._arc(start, side * degrees, self.speed / radius)
        if rng.random() < 0.3:  # the new road curves too
            onward, rate = rng.choice([side, side, -side]) * rng.uniform(5, 30), np.radians(rng.uniform(2, 7))
            self._arc(start + int((seconds + rng.uniform(-1.5, 0.5)) * RATE), onward, rate)
        self._wait((start - self.now) / RATE + seconds * rng.uniform(0.25, 1))
        self._reach(self._cruising_speed())
        self._settle(log_uniform(rng, 0.1, 4))

    def _change_lane(self, side: int, hard: bool) -> None:
        rng = self.rng
        metres = rng.uniform(*self.scenario.lane_shift)
        if hard:
            metres *= log_uniform(rng, 0.6, 3.4)  # a swerve often overshoots its lane
            accel = rng.uniform(2, 5.5)
        else:
            accel = 0.37 * np.exp(0.3 * rng.normal()) if self.speed > 22 else log_uniform(rng, 0.35, 1.8)
        accel *= self.scenario.build.agility if hard else 1
        seconds = max(np.sqrt(2 * np.pi * metres / accel), 2.6 * metres / max(self.speed, 4))
        self._shift(seconds, side * metres, lane_change=True)
