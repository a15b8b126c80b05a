/** onnxruntime-web, onnxruntime-node or onnxruntime-react-native, imported whole. */
export interface Runtime {
  Tensor: new (type: "float32", data: Float32Array, dims?: readonly number[]) => unknown;
  InferenceSession: { create(model: Uint8Array): Promise<Session> };
}
export interface Session {
  run(inputs: any): Promise<any>;
}
export interface Tensor {
  readonly data: ArrayLike<number>;
  readonly dims: readonly number[];
}

export type Kind = "accelerate" | "brake" | "turn" | "lane_change";
/** In g. */
export type Limits = Record<Kind, number>;
/** "auto", "earth", three of the letters fblrud for where the sensor's x, y and z point, or the graph's four numbers. */
export type Mount = string | ArrayLike<number>;
/** Seconds; ax, ay, az in m/s² with gravity; gx, gy, gz in rad/s; and speed in m/s, if there is one. */
export type Row = ArrayLike<number | null | undefined>;
export type Reason = "" | "gap" | "handled" | "no_vehicle" | "sensor";

export interface Metadata {
  contract: string;
  version: number;
  name?: string;
  imunet_version?: string;
  id?: string;
  states: string[];
  tracks: Record<string, string[]>;
  step_seconds: number;
  aggressive: Limits;
  [key: string]: unknown;
}

/** Times are seconds from the first sample. */
export interface DrivingEvent {
  start: number;
  end: number;
  label: string;
  severity: "" | "normal" | "aggressive";
  confidence: number;
  peak_g: number;
  heading_change_deg: number;
}
export interface Alert {
  time: number;
  label: "accelerate" | "brake";
  peak_g: number;
}
export interface Step {
  state: string;
  reason: Reason;
  stateTime: number;
  eventTime: number;
  outputs: Record<string, Float32Array>;
}
export interface Update {
  steps: Step[];
  events: DrivingEvent[];
  alerts: Alert[];
}
export interface Status {
  state: string;
  reason: Reason;
  mountKnown: boolean;
  /** m/s, and NaN while the state is unknown. */
  speed: number;
  speedSd: number;
  seconds: number;
}

/** Plain data, for JSON or IndexedDB. */
export type Saved = { readonly model: string };
export interface Options {
  mount?: Mount;
  aggressive?: Partial<Limits>;
}
export interface Stream {
  push(rows: readonly Row[]): Promise<Update>;
  finish(): Promise<Update>;
  save(): Promise<Saved>;
  openEvents(): DrivingEvent[];
  status(): Status;
}

export class InputError extends RangeError {
  constructor(input: InputError["input"], message: string);
  input: "time" | "accel" | "gyro" | "speed" | "rows" | "options" | "model";
}
export class Clock {
  constructor(meta: Metadata);
  step(seconds: number): number;
  timeOf(step: number): number;
}

export function readMetadata(bytes: Uint8Array | ArrayBuffer): Metadata;
export function openStream(ort: Runtime, session: Session, meta: Metadata, options?: Options & { saved?: Saved }): Stream;
export function mountVector(mount: Mount): number[];
export function readEvents(meta: Metadata, rows: Tensor, timeOf: (step: number) => number): DrivingEvent[];
export function checkOptions(options: object, known: readonly string[]): void;
export function checkLimits(meta: Metadata, aggressive: Partial<Limits>): Limits;
export function refuseImplausible(meta: Metadata, implausible: Tensor): void;
