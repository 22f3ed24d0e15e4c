/** Every error that Rondel throws. Its message names the cause. */
export class RondelError extends Error {}

export type TypedArray =
  | Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

/** Values in row-major order. */
export interface Tensor {
  data: TypedArray;
  shape: number[];
}

/** An input. Its shape may be left out if the model leaves at most one size open. */
export type Value = Tensor | TypedArray | number[] | number | bigint | boolean;

export interface Port {
  name: string;
  dtype: string;
  /** null for a size that is open, or for the whole shape if not even its length is known. */
  shape: (number | null)[] | null;
}

/** How a model streams. These add to what a .rondel file records. */
export interface Options {
  /** For each input that is state, the output that gives its next value. */
  state?: Record<string, string>;
  /** The first value of state that does not start at zero. */
  initial?: Record<string, Value>;
  /** The values of inputs that never change. */
  fixed?: Record<string, Value>;
  /** The shapes of inputs, where the model leaves them open. */
  shapes?: Record<string, number[]>;
  /** The time axis of each input of a model that was written for whole clips. */
  time?: Record<string, number>;
  /** How audio is cut into frames, in samples. */
  framing?: { window?: number; hop?: number; context?: number; rate?: number; stft?: "hann" | "sqrt-hann" | "hamming" | "rectangular" };
  /** Says that a recurrent layer whose state is not carried is meant to start again at each frame. */
  independent?: boolean;
  precision?: "ieee" | "fp16" | "bf16" | "int8";
}

/** Loads an ONNX, .rondel or amp file from a URL, a path in Node, or its bytes. */
export function load(source: string | URL | Blob | Response | ArrayBuffer | ArrayBufferView, options?: Options): Promise<Model>;

/** The engine's best module for this JavaScript engine. It can be posted to a worker or an AudioWorklet. */
export function compile(): Promise<WebAssembly.Module>;

export class Model {
  /** Loads a model at once, as an AudioWorklet must. `module` is from `compile`. */
  constructor(module: WebAssembly.Module, bytes: ArrayBuffer | ArrayBufferView, options?: Options);
  readonly inputs: Port[];
  readonly outputs: Port[];
  /** Whether results have the native library's bits. If not, multiply-adds round twice. */
  readonly hasSameBits: boolean;
  /** The sample rate that the model records. */
  readonly rate: number | null;
  /** How many blocks the engine has allocated for this model and its streams so far. */
  readonly allocations: number;
  metadata(key: string): string | null;
  run(inputs: Record<string, Value>): Record<string, Tensor>;
  stream(): Stream;
  /** For a model with a framing or a time axis. */
  audioStream(): AudioStream;
}

/** Runs a model a frame at a time, and carries its state. */
export class Stream {
  private constructor();
  readonly inputs: Port[];
  readonly outputs: Port[];
  /** Returns copies of the outputs. */
  step(inputs: Record<string, Value>): Record<string, Tensor>;
  /** With time axes, ends the clip and returns the frames that were waiting. */
  flush(): Record<string, Tensor>;
  reset(): void;
  /** Frees its memory now. Otherwise it lasts as long as the model. */
  free(): void;
}

/** Runs a model on blocks of audio of any size. `process`, `value` and `reset` allocate nothing, in JavaScript either. */
export class AudioStream {
  private constructor();
  readonly inputChannels: number;
  readonly outputChannels: number;
  /** The samples by which the outputs lag. */
  readonly latency: number;
  /** Fills each output with as many samples as each input has. Returns the number of steps that the model took. */
  process(inputs: Float32Array[], outputs: Float32Array[]): number;
  /** One value of a float32 output of the last step, such as a probability; NaN if there is none. */
  value(output?: number, index?: number): number;
  /** Ends the clip, and returns the samples that were held back. */
  finish(): Float32Array[];
  reset(): void;
  /** Frees its memory now. Otherwise it lasts as long as the model. */
  free(): void;
}
