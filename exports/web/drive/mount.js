// People say which side faces forward: "+x", "-z" and so on, "auto" or "earth". The models take Python's letters.
import { ACCEL } from "./samples.js";

const MOUNTS = "flu fur frd fdl bru bul bld bdr rfu ufl lfd dfr lbu ubr rbd dbl luf urf rdf dlf rub ulb ldb drb".split(
  " ",
);
const LEAST_UPRIGHT = 0.25; // cosine; Python refuses a mount whose up lies more level

/** Such as "-z" for the letter f in "rub", given the letters for an axis and its opposite. */
function sideOf(mount, [along, against]) {
  return mount.includes(along) ? `+${"xyz"[mount.indexOf(along)]}` : `-${"xyz"[mount.indexOf(against)]}`;
}

/** The side that a mount's letters put forward, or undefined if they are no mount. */
export function forwardOf(mount) {
  return MOUNTS.includes(mount) ? sideOf(mount, "fb") : ["auto", "earth"].find((word) => word === mount);
}

/** The letters with `forward`, and up as any `samples` have it. A side that points up or down says nothing. */
export function mountOf(forward, samples) {
  const candidates = MOUNTS.filter((mount) => forwardOf(mount) === forward);
  if (!candidates.length || !samples) return candidates[0] ?? forward;
  const sums = ACCEL.map((name) => {
    const read = samples.column(name);
    let sum = 0;
    for (let index = 0; index < samples.length; index++) sum += read(index);
    return sum;
  });
  const upright = (mount) => {
    const [sign, axis] = sideOf(mount, "ud");
    return (Number(`${sign}1`) * sums["xyz".indexOf(axis)]) / Math.hypot(...sums);
  };
  const [best] = candidates.sort((first, second) => upright(second) - upright(first));
  return upright(best) > LEAST_UPRIGHT ? best : "auto";
}
