// One colour for each label, on the dashboard, in the plot and in the list. All take dark text in both themes.

export const INK = "#10161c";
export const [BLUE, ORANGE, GREEN, PURPLE] = ["#5b93e0", "#f59e1b", "#3fae87", "#b07be6"];
const OTHER = "#b5b33a"; // a class of somebody's own model

// The states' are those of the trip report.
const COLOURS = {
  ...{ stationary: BLUE, straight: "#94d1b8", lane_change: PURPLE, turning: ORANGE, unknown: "#858d98" },
  ...{ left_turn: ORANGE, right_turn: ORANGE, u_turn: ORANGE, left_lane_change: PURPLE, right_lane_change: PURPLE },
  ...{ accelerate: "#3cc8e6", brake: "#f78fb3" },
};

export const colourOf = (label) => COLOURS[label] ?? OTHER;
