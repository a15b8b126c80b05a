// A file of contract version 1 gives only per-step outputs. This runs the joiner after it, as a graph of its own.
import { readMetadata } from "./host.js";
import joinerBase64 from "./joiner.js";

const sessions = new WeakMap(); // one for each runtime

/** A session and metadata that behave as those of today's files, except that units go unchecked. */
export async function withJoiner(ort, session, meta) {
  const bytes = Uint8Array.from(atob(joinerBase64), (letter) => letter.charCodeAt(0)), own = readMetadata(bytes);
  if (!sessions.has(ort)) sessions.set(ort, await ort.InferenceSession.create(bytes));
  const tensor = (values, ...shape) => new ort.Tensor("float32", Float32Array.from(values), shape);
  const kinds = Object.keys(own.aggressive_in_state), labels = [...Object.values(meta.tracks).flat(), "u_turn"];
  // The state holds the limits, the steps so far, the model's state, and the joiner's for each track.
  const modelAt = kinds.length + 1, joinersAt = modelAt + meta.state_size;

  // The joiner has one track, with every built-in class and some spare ones. `places` finds a track's classes in it.
  const tracks = Object.entries(meta.tracks).map(([name, classes]) => {
    const spare = own.classes.flatMap((label, place) => (label.startsWith(own.spare) ? [place] : []));
    const places = classes.map((label) => (own.classes.includes(label) ? own.classes.indexOf(label) : spare.shift()));
    if (places.includes(undefined)) throw new RangeError(`the track ${name} has too many classes; export the model again`);
    return { name, classes, places };
  });

  async function join({ name, classes, places }, index, outputs, state) {
    const [count] = outputs.motion.dims, steps = Array.from({ length: count }, (_, step) => step), width = own.classes.length;
    const at = joinersAt + index * own.state_size, probs = new Float32Array(count * width);
    outputs[`${name}_probs`].data.forEach((p, i) => (probs[Math.floor(i / places.length) * width + places[i % places.length]] = p));
    const column = ({ data }) => tensor(steps.map((step) => data[step * tracks.length + index]), count, 1);
    const hasBegun = (step) => state[kinds.length] + step >= meta.event_delay, zeros = tensor(steps.map(() => 0), count);
    const found = await sessions.get(ort).run({
      ...{ track_probs: tensor(probs, count, width), finishing: column(outputs.finishing), intensity: column(outputs.intensity) },
      ...{ motion: outputs.motion, event_speed: outputs.event_speed ?? zeros, push: outputs.push ?? zeros },
      event_valid: tensor(steps.map((step) => outputs.event_valid.data[step] * hasBegun(step)), count),
      limits: tensor(state.subarray(0, kinds.length), kinds.length),
      old_joiner: tensor(state.subarray(at, at + own.state_size), own.state_size),
    });
    state.set(found.new_joiner.data, at);
    const labelOf = (place) => labels.indexOf(own.labels[place] === "u_turn" ? "u_turn" : classes[places.indexOf(place)]);
    const rows = (output, delay) =>
      Array.from({ length: found[output].dims[0] }, (_, row) => {
        const columns = own.columns[output], values = found[output].data.subarray(row * columns.length);
        return columns.map((what, i) => (what === "label" ? labelOf(values[i]) : values[i] - (what.endsWith("step") ? delay : 0)));
      }).filter((row) => row[own.columns[output].indexOf("label")] >= 0); // an alert belongs to the track that has its class
    return { events: rows("events", meta.event_delay), open_events: rows("open_events", meta.event_delay), alerts: rows("alerts", meta.push_delay) };
  }

  async function run(inputs) {
    const state = Float32Array.from(inputs.state.data), joined = [];
    const outputs = { ...(await session.run({ ...inputs, state: tensor(state.subarray(modelAt, joinersAt), meta.state_size) })) };
    const [count] = (outputs.motion ?? outputs.state_probs).dims;
    for (const [index, track] of count ? tracks.entries() : []) joined.push(await join(track, index, outputs, state));
    state.set(outputs.next_state.data, modelAt);
    state[kinds.length] += count;
    for (const [name, columns] of Object.entries(own.columns)) {
      const rows = joined.flatMap((found) => found[name]);
      outputs[name] = { data: rows.flat(), dims: [rows.length, columns.length] };
    }
    return { ...outputs, next_state: { data: state } };
  }

  const { columns, severities, step_wrap, aggressive_in_state } = own, state_size = joinersAt + tracks.length * own.state_size;
  return { session: { run }, meta: { ...meta, columns, severities, step_wrap, aggressive_in_state, labels, state_size } };
}
