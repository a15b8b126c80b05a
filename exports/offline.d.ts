import type { DrivingEvent, Metadata, Options, Reason, Row, Runtime, Session } from "./host.js";

/** Times are seconds from the first sample. */
export interface StateSpan {
  start: number;
  end: number;
  label: string;
  confidence: number;
  reason: Reason;
}
/** A value every 0.2 s, in SI units, and NaN where it is not known. */
export interface Signals {
  time: Float64Array;
  forward: Float32Array;
  left: Float32Array;
  yaw_rate: Float32Array;
  speed: Float32Array;
  speed_sd: Float32Array;
}
export interface Trip {
  states: StateSpan[];
  events: DrivingEvent[];
  signals: Signals;
}

export function refineTrip(ort: Runtime, session: Session, meta: Metadata, rows: Iterable<Row>, options?: Options): Promise<Trip>;
