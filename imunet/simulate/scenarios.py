"""What kind of driving to simulate. Each drive draws its own road, driver, car and sensor from these ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from imunet.simulate.noise import Range


@dataclass(frozen=True)
class Road:
    """A class of road."""

    speed: Range  # m/s when cruising
    bend_accel: Range  # m/s² sideways in its curves
    moves: Mapping[str, float]  # how often the driver does each thing; the names are methods of `Driver`


ROADS = {
    "town": Road(
        (5, 16),
        (0.15, 1.8),
        {"cruise": 3, "change_speed": 2, "stop": 2.2, "turn": 4, "u_turn": 0.5, "lane_change": 1.3, "weave": 0.5}
        | {
            "dodge": 2,
            "bend": 1.5,
            "small_turn": 0.7,
            "s_bend": 0.7,
            "roundabout": 0.35,
            "wind": 0.8,
            "creep": 0.4,
            "park": 0.15,
        },
    ),
    "country": Road(
        (13, 27),
        (0.2, 3.0),
        {"cruise": 3, "change_speed": 2, "stop": 0.5, "turn": 0.9, "u_turn": 0.1, "lane_change": 1.3, "weave": 0.3}
        | {"dodge": 0.5, "bend": 4, "s_bend": 1.3, "roundabout": 0.2},
    ),
    "motorway": Road(
        (23, 37),
        (0.15, 2.0),
        {"cruise": 4, "change_speed": 1.2, "stop": 0.05, "lane_change": 4, "dodge": 0.3, "bend": 2, "creep": 0.05},
    ),
}


@dataclass(frozen=True)
class Build:
    """A kind of vehicle, and where its sensor sits. The defaults are for cars."""

    top_speed: float = math.inf  # m/s
    agility: float = 1.0  # a factor on how hard it is driven, on the pedals and in corners
    pitching: Range = (0.002, 0.009)  # rad for each m/s²
    rolling: Range = (0.003, 0.014)
    rocking: Range = (0.5, 2)  # a factor on how far the road pitches and rolls it
    ahead: Range = (-0.5, 2.2)  # m from the rear axle to the sensor
    height: Range = (0, 0.5)  # m from the roll axis
    rattle: Range = (0.03, 0.8)  # m/s² of fast vibration at town speed
    shaking_power: Range = (0.2, 0.9)  # of speed, with which vibration grows
    leans: bool = False  # into its turns, on two wheels


# Limited to 90 km/h, with the sensor high in a softly sprung cab over the front axle.
LORRY = Build(
    top_speed=25,
    agility=0.6,
    pitching=(0.012, 0.022),
    rolling=(0.018, 0.03),
    rocking=(2, 4),
    ahead=(3.2, 4),
    height=(1.2, 1.8),
    rattle=(0.5, 0.8),
    shaking_power=(0.6, 0.8),
)


@dataclass(frozen=True)
class Scenario:
    """Ranges for one drive. The defaults reach well past what real drives show."""

    roads: tuple[str, ...] = ("town", "town", "country", "motorway")
    moves: Mapping[str, float] = field(default_factory=dict)  # replaces the roads' own
    temper: Range = (0.02, 0.6)  # share of manoeuvres that are made hard
    roughness: Range = (0.04, 0.6)  # m/s² of heave below 2 Hz, at town speed
    broken_road: float = 0.0  # chance of patches with potholes, which rock the car
    new_surface: float = 0.0  # chance of stretches so smooth that cruising feels like standing
    rigid: bool = False  # no slopes, bumps or suspension, as in a plain simulator or a script
    kerbs_per_hour: float = 0.0  # of slow driving; speed humps count too
    slope: Range = (0.004, 0.08)  # RMS gradient
    wobble: Range = (0.04, 0.25)  # m of lane keeping, RMS
    lane_shift: Range = (2.7, 4.2)  # m
    engine: Range = (0.005, 1.0)  # m/s² of vibration at idle
    rates: tuple[float, ...] = (10, 10, 20, 25, 50, 50, 100, 100, 200)  # Hz
    poor_sensor: float = 0.15  # chance of a loose, noisy, aliasing logger
    yaw_only: float = 0.1  # chance of a phone's fused output: a late yaw rate, and no roll or pitch rate
    wrong_tilt_axes: float = 0.0  # chance that the roll and pitch rates are swapped, or have the wrong sign
    earth_axes: float = 0.0  # chance of a log in east, north, up axes
    gaps_per_hour: float = 0.0
    dropouts_per_hour: float = 0.0  # gaps of under 2 s
    throttled: float = 0.0  # chance that a logger falls to about 5 Hz for spells, as a phone's does to save power
    speed_faults: float = 0.0  # chance that the log's speed is late, or is lost or frozen now and then
    speed_lag: Range = (0, 0.9)  # s, of a speed without that fault
    speed_glitches_per_hour: float = 0.0  # a few fixes that are far too high or low, or 0
    backs_out: float = 0.0  # chance that the drive begins in reverse
    holders: Mapping[str, float] = field(default_factory=lambda: {"fixed": 1})  # the names are methods of `Cabin`
    remounts_per_hour: float = 0.0  # the device is picked up, and put back some other way
    seconds_in_hand: Range = (3, 12)
    swivels_per_hour: float = 0.0
    placed_by_hand: float = 0.0  # chance that the device is still being put in its place as the ride begins
    vehicle: bool = True
    build: Build = Build()
    # What is done with no vehicle, or before and after the drive; the names are methods of `Person`.
    activities: Mapping[str, float] = field(default_factory=dict)
    carries: tuple[str, ...] = ("hand", "swinging", "pocket", "bag")  # on foot


LOW_RATES = (4, 5, 5, 8, 10)
LOOSE_HOLDERS = {"pocket": 3, "bag": 1, "springy": 2, "cup": 1}
ON_FOOT = {"walk": 6, "stand": 3, "stairs": 0.7, "run": 0.5, "use_phone": 1, "put_away": 1}

# One make of tracker, fixed in place, whose speed is late and glitches.
_TRACKED = Scenario(
    rates=(25,), poor_sensor=0, yaw_only=0, speed_faults=0.5, speed_lag=(0.8, 1.6), speed_glitches_per_hour=20
)

SCENARIOS = {
    "mixed": Scenario(),
    "town": Scenario(roads=("town",)),
    "country": Scenario(roads=("country",)),
    "motorway": Scenario(roads=("motorway",)),
    # Matches the published statistics of UAH-DriveSet's camera-labelled lane changes.
    "gentle_motorway": Scenario(
        roads=("motorway",),
        moves={"cruise": 6, "change_speed": 0.8, "lane_change": 2.5, "bend": 1.3},
        temper=(1e-3, 0.01),
        wobble=(0.08, 0.18),
        slope=(0.005, 0.03),
        poor_sensor=0,
        yaw_only=1,
    ),
    "swerving": Scenario(
        roads=("town",),
        moves={"cruise": 3, "weave": 3, "turn": 2, "stop": 1, "change_speed": 2},
        temper=(0.3, 0.8),
        poor_sensor=0.3,
        earth_axes=0.25,
    ),
    "calm": Scenario(temper=(0.02, 0.04), roughness=(0.08, 0.2), poor_sensor=0, yaw_only=0),
    "messy": Scenario(gaps_per_hour=12, remounts_per_hour=4),
    "bumpy": Scenario(roads=("town", "country"), roughness=(0.6, 1.0)),
    "small_turns": Scenario(roads=("town",), moves={"cruise": 2, "small_turn": 3, "turn": 1, "stop": 1}),
    "small_lane_changes": Scenario(
        roads=("town", "country"), moves={"cruise": 2, "lane_change": 3, "dodge": 1, "turn": 1}, lane_shift=(2.0, 2.7)
    ),
    "hills": Scenario(roads=("town", "country"), slope=(0.07, 0.1)),
    "bends": Scenario(roads=("town", "country"), moves={"cruise": 2, "bend": 3, "s_bend": 3, "turn": 0.5}),
    "roundabouts": Scenario(roads=("town",), moves={"cruise": 2, "roundabout": 3, "stop": 0.5}),
    "winding": Scenario(roads=("town",), moves={"wind": 3, "cruise": 1, "bend": 1.5, "stop": 0.5}),
    "creeping": Scenario(roads=("town",), moves={"creep": 3, "cruise": 1, "turn": 1}),
    "reversing": Scenario(roads=("town",), moves={"park": 2, "cruise": 1, "turn": 1}),
    "idling": Scenario(roads=("town",), moves={"stop": 3, "cruise": 1, "turn": 1}, engine=(0.5, 1.5)),
    "smooth_cruise": Scenario(
        roads=("country", "motorway"), moves={"cruise": 8, "bend": 1}, roughness=(0.03, 0.06), wobble=(0.03, 0.06)
    ),
    "featureless": Scenario(rigid=True, wobble=(0.002, 0.05), engine=(0.001, 0.01), poor_sensor=0, yaw_only=0),
    "grip_limit": Scenario(
        roads=("town", "country"),
        moves={"slalom": 2, "hairpin": 2, "chicane": 2, "launch": 1.5, "cruise": 1.5, "change_speed": 0.5},
        temper=(0.5, 0.9),
    ),
    "jabbing": Scenario(
        roads=("town", "country"),
        moves={"stab": 4, "cruise": 2, "turn": 1, "chicane": 0.5, "change_speed": 1, "stop": 0.5},
    ),
    "broken_road": Scenario(
        roads=("town",), broken_road=1, kerbs_per_hour=100, holders={"fixed": 2, "springy": 2, "pocket": 1}
    ),
    "backing_out": Scenario(roads=("town",), backs_out=1),
    "low_rate": Scenario(rates=LOW_RATES, holders={"fixed": 2, "springy": 1}),
    "dropouts": Scenario(dropouts_per_hour=300),
    "bad_speed": Scenario(speed_faults=1),
    "springy_holder": Scenario(holders={"springy": 1}),
    "pocket": Scenario(holders={"pocket": 3, "bag": 1}),
    "cup_holder": Scenario(holders={"cup": 1}),
    "swivelled": Scenario(swivels_per_hour=60),
    "picked_up": Scenario(remounts_per_hour=30, placed_by_hand=0.5),
    "in_hand": Scenario(remounts_per_hour=60, seconds_in_hand=(15, 120)),
    "door_to_door": Scenario(
        roads=("town",), activities=ON_FOOT, holders={"fixed": 3} | LOOSE_HOLDERS, placed_by_hand=0.5, backs_out=0.3
    ),
    # Fleets that the shipped model has not met.
    "lorries": replace(
        _TRACKED, build=LORRY, roads=("town", "country", *["motorway"] * 4), roughness=(0.3, 0.6), engine=(0.4, 0.8)
    ),
    "two_wheelers": replace(
        _TRACKED,
        build=Build(leans=True),
        roughness=(0.2, 0.5),
        engine=(0.3, 1.0),
    ),
    "walking": Scenario(vehicle=False, activities=ON_FOOT),
    "running": Scenario(vehicle=False, activities={"run": 5, "walk": 1, "stand": 1}),
    "phone_in_use": Scenario(vehicle=False, activities={"use_phone": 5, "walk": 0.5, "put_down": 0.5}),
    "lying_still": Scenario(vehicle=False, remounts_per_hour=30, swivels_per_hour=120),
}
