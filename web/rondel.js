// Rondel for Node, pages and AudioWorklets: a thin layer over the C API. rondel.d.ts describes it.
//
// An AudioWorklet has no fetch, URL or TextDecoder, so nothing that it calls may use them.

// By rondel_dtype. The floats of 16 bits are given as their bits.
const DTYPES = [
  ["float32", Float32Array], ["float64", Float64Array], ["float16", Uint16Array], ["bfloat16", Uint16Array],
  ["bool", Uint8Array], ["int8", Int8Array], ["int16", Int16Array], ["int32", Int32Array], ["int64", BigInt64Array],
  ["uint8", Uint8Array], ["uint16", Uint16Array], ["uint32", Uint32Array], ["uint64", BigUint64Array],
];

// rondel_tensor and rondel_port have one layout: a pointer, a dtype, a 64-bit rank, and a pointer to the sizes.
const RECORD_BYTES = 24;
const RATE_FIELD = 3; // of the 64-bit fields of rondel_framing

// The smallest module with an instruction of relaxed SIMD.
const RELAXED_PROBE = new Uint8Array([
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11,
]);

export class RondelError extends Error {
  name = "RondelError";
}

// The engine's advice names settings as Python and the command spell them, such as `shapes= (--shape)`.
function withOptionNames(message) {
  return message
    .replace(/\S+ \(--independent\)/, 'the option "independent"')
    .replace(/\b(time|state|shapes|framing)=(?:, --\w+| \(--\w+\))?/g, 'the option "$1"');
}

async function bytesOf(source) {
  if (source instanceof Blob || source instanceof Response) return source.arrayBuffer();
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
    const files = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
    return files.readFile(source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new RondelError(`cannot fetch ${source}: status ${response.status}`);
  return response.arrayBuffer();
}

let compiled;

export function compile() {
  compiled ??= bytesOf(
    WebAssembly.validate(RELAXED_PROBE)
      ? new URL("relaxed.wasm", import.meta.url)
      : new URL("simd128.wasm", import.meta.url),
  ).then((bytes) => WebAssembly.compile(bytes));
  return compiled;
}

export async function load(source, options = {}) {
  return new Model(await compile(), await bytesOf(source), options);
}

// One instance of the module, with its own memory. Each model has one, so the garbage collector frees all of it.
class Engine {
  constructor(module) {
    // The C library names some system calls that Rondel never needs. It is told that there is no environment.
    const imports = {};
    for (const { module: group, name } of WebAssembly.Module.imports(module)) {
      (imports[group] ??= {})[name] = () => {
        throw new RondelError(`WebAssembly has no ${name}`);
      };
    }
    imports.env.emscripten_notify_memory_growth = () => this.viewMemory();
    Object.assign(imports.wasi_snapshot_preview1, {
      environ_sizes_get: (count, size) => (this.words[count >>> 2] = this.words[size >>> 2] = 0),
      environ_get: () => 0,
      clock_time_get: (_clock, _precision, time) => {
        this.longs[time >>> 3] = BigInt(Date.now()) * 1000000n;
        return 0;
      },
    });
    this.c = new WebAssembly.Instance(module, imports).exports;
    this.viewMemory();
    this.c._initialize();
    this.out = this.allocate(16); // for the values that calls return through pointers
  }

  viewMemory() {
    const buffer = this.c.memory.buffer;
    this.bytes = new Uint8Array(buffer);
    this.words = new Uint32Array(buffer);
    this.longs = new BigInt64Array(buffer);
    this.floats = new Float32Array(buffer);
  }

  allocate(size) {
    const address = size < 2 ** 31 ? this.c.malloc(Math.max(size, 8)) >>> 0 : 0;
    if (address === 0) throw new RondelError("out of memory");
    return address;
  }

  // Calls `use` with the address of a copy of the bytes, which lasts for that call.
  withBytes(bytes, use) {
    const address = this.allocate(bytes.length);
    try {
      this.bytes.set(bytes, address);
      return use(address);
    } finally {
      this.c.free(address);
    }
  }

  withText(text, use) {
    return this.withBytes(Uint8Array.from(`${unescape(encodeURIComponent(text))}\0`, (c) => c.charCodeAt(0)), use);
  }

  text(address) {
    const bytes = Array.from(this.bytes.subarray(address, this.bytes.indexOf(0, address)));
    const raw = bytes.map((byte) => String.fromCharCode(byte)).join("");
    try {
      return decodeURIComponent(escape(raw));
    } catch {
      return raw; // a damaged file's names need not be UTF-8
    }
  }

  // Throws unless the status is RONDEL_OK. Returns the first word that the call wrote to `out`.
  check(status) {
    if (status !== 0) throw new RondelError(withOptionNames(this.text(this.c.rondel_last_error())));
    return this.words[this.out >>> 2];
  }

  // The records of a call that wrote their address and their count to `out`.
  records(status) {
    const first = this.check(status) >>> 2;
    return Array.from({ length: this.words[(this.out >>> 2) + 1] }, (_, k) => {
      const [pointer, dtype, rank, , sizes] = this.words.subarray(first + (k * RECORD_BYTES) / 4);
      const shape = (rank | 0) < 0 ? null : Array.from(this.longs.subarray(sizes >>> 3, (sizes >>> 3) + rank), Number);
      return { pointer, dtype, shape };
    });
  }

  ports(status) {
    return this.records(status).map(({ pointer, dtype, shape }) => ({
      name: this.text(pointer),
      dtype: DTYPES[dtype][0],
      shape: shape?.map((size) => (size < 0 ? null : size)) ?? null,
    }));
  }

  // Copies of a call's results, by the names of the ports.
  results(status, ports) {
    const tensors = this.records(status).map(({ pointer, dtype, shape }) => {
      const count = shape.reduce((a, b) => a * b, 1);
      return { data: new DTYPES[dtype][1](this.c.memory.buffer, pointer, count).slice(), shape };
    });
    return Object.fromEntries(ports.map((port, k) => [port.name, tensors[k]]));
  }
}

// A value as a typed array and a shape that suit the port. One open size follows from the number of values.
function tensorFor(port, value) {
  const Type = DTYPES.find(([name]) => name === port.dtype)[1];
  const given = value?.data ?? value;
  const isNumber = ["number", "bigint", "boolean"].includes(typeof given);
  if (!isNumber && !Array.isArray(given) && !(given instanceof Type)) {
    throw new RondelError(`input "${port.name}" must be a ${Type.name}, an array or a number`);
  }
  const convert = (each) => {
    const number = port.dtype.endsWith("int64") && Number.isInteger(each) ? BigInt(each) : each;
    const isBad = port.dtype.includes("float")
      ? typeof each !== "number" || Type === Uint16Array
      : typeof number === "object" || (port.dtype.endsWith("int64") && typeof number !== "bigint") || Type.of(number)[0] != each;
    if (isBad) throw new RondelError(`input "${port.name}" has a value that is not ${port.dtype}`);
    return number;
  };
  const data = given instanceof Type ? given : Type.from(isNumber ? [given] : given, convert);
  let shape = value?.shape ?? port.shape ?? (isNumber ? [] : [null]);
  const known = shape.reduce((product, size) => product * (size ?? 1), 1);
  if (shape.filter((size) => size === null).length > 1 && data.length !== known) {
    throw new RondelError(`input "${port.name}" has several open sizes, so give it as {data, shape}`);
  }
  shape = shape.map((size) => size ?? data.length / known);
  if (!shape.every(Number.isInteger) || shape.reduce((a, b) => a * b, 1) !== data.length) {
    throw new RondelError(`input "${port.name}" has ${data.length} values, which do not fill [${value?.shape ?? port.shape}]`);
  }
  return { data, shape };
}

// The tensors of a call, in a block of the module's memory that is kept for the next.
class Arguments {
  address = 0;
  size = 0;

  constructor(engine) {
    this.engine = engine;
  }

  // Returns the address of a record for each port. One with no value is zero.
  write(ports, values) {
    const stray = Object.keys(values).find((name) => !ports.some((port) => port.name === name));
    if (stray !== undefined) {
      throw new RondelError(`there is no input "${stray}"; they are ${ports.map((port) => port.name).join(", ")}`);
    }
    const tensors = ports.map((port) => (Object.hasOwn(values, port.name) ? tensorFor(port, values[port.name]) : null));
    const sizeOf = (tensor) => (tensor ? 8 * (tensor.shape.length + Math.ceil(tensor.data.byteLength / 8)) : 0);
    const size = tensors.reduce((sum, tensor) => sum + sizeOf(tensor), RECORD_BYTES * ports.length);
    const engine = this.engine;
    if (size > this.size) {
      this.free();
      [this.address, this.size] = [engine.allocate(size), size];
    }
    engine.bytes.fill(0, this.address, this.address + RECORD_BYTES * ports.length);
    let end = this.address + RECORD_BYTES * ports.length;
    tensors.forEach((tensor, k) => {
      if (!tensor) return;
      const { data, shape } = tensor;
      const start = end + 8 * shape.length;
      const dtype = DTYPES.findIndex(([name]) => name === ports[k].dtype);
      engine.words.set([start, dtype, shape.length, 0, end], (this.address + k * RECORD_BYTES) >>> 2);
      engine.longs.set(shape.map(BigInt), end >>> 3);
      engine.bytes.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), start);
      end += sizeOf(tensor);
    });
    return this.address;
  }

  free() {
    this.engine.c.free(this.address);
    this.address = this.size = 0;
  }
}

export class Model {
  #engine;
  #handle;
  #arguments;

  constructor(module, bytes, options = {}) {
    if (!ArrayBuffer.isView(bytes) && !(bytes instanceof ArrayBuffer)) throw new RondelError("a model is given as bytes");
    const engine = (this.#engine = new Engine(module));
    const { c, out } = engine;
    const view = new Uint8Array(bytes.buffer ?? bytes, bytes.byteOffset ?? 0, bytes.byteLength);
    this.#handle = engine.withBytes(view, (address) => engine.check(c.rondel_model_parse(address, view.length, 1, out)));
    this.#arguments = new Arguments(engine);
    this.inputs = engine.ports(c.rondel_model_inputs(this.#handle, out, out + 4));
    this.outputs = engine.ports(c.rondel_model_outputs(this.#handle, out, out + 4));
    this.hasSameBits = c.rondel_has_same_bits() !== 0;
    this.#configure(options);
  }

  #configure({ state = {}, fixed = {}, initial = {}, shapes = {}, time = {}, framing, independent, precision, ...rest }) {
    const [engine, model] = [this.#engine, this.#handle];
    const { c } = engine;
    if (Object.keys(rest).length > 0) throw new RondelError(`there is no option "${Object.keys(rest)[0]}"`);
    const each = (entries, call) => {
      for (const [name, value] of Object.entries(entries)) engine.check(engine.withText(name, (text) => call(text, value, name)));
    };
    const tensor = (name, value) => {
      const port = this.inputs.find((input) => input.name === name);
      return this.#arguments.write(port ? [port] : this.inputs, { [name]: value });
    };
    const longs = (numbers) => new Uint8Array(BigInt64Array.from(numbers, BigInt).buffer);
    each(state, (input, output) => engine.withText(output, (text) => c.rondel_model_add_state(model, input, text)));
    each(fixed, (input, value, name) => c.rondel_model_set_fixed(model, input, tensor(name, value)));
    each(initial, (input, value, name) => c.rondel_model_set_initial(model, input, tensor(name, value)));
    each(time, (input, axis) => c.rondel_model_set_time_axis(model, input, BigInt(axis)));
    each(shapes, (input, shape) =>
      engine.withBytes(longs(shape), (sizes) => c.rondel_model_set_shape(model, input, sizes, BigInt(shape.length))),
    );
    if (independent) engine.check(c.rondel_model_set_independent(model, 1));
    if (precision) engine.check(engine.withText(precision, (text) => c.rondel_model_set_precision(model, text)));
    if (!framing) return;
    const { window = 0, hop = window, stft, rate = 0 } = framing;
    if (Object.keys(framing).every((key) => key === "rate")) {
      return this.#withFraming((fields) => {
        engine.longs[(fields >>> 3) + RATE_FIELD] = BigInt(rate);
        engine.check(c.rondel_model_set_framing(model, fields));
      });
    }
    const context = framing.context ?? (stft ? Math.floor(window / 2) : window - hop);
    engine.withText(stft ?? "", (name) =>
      engine.withBytes(longs([window, hop, context, rate, name]), (fields) => engine.check(c.rondel_model_set_framing(model, fields))),
    );
  }

  // Calls `use` with the address of a copy of the model's rondel_framing.
  #withFraming(use) {
    const engine = this.#engine;
    return engine.withBytes(new Uint8Array(40), (fields) => {
      engine.check(engine.c.rondel_model_get_framing(this.#handle, fields));
      return use(fields);
    });
  }

  get rate() {
    return this.#withFraming((fields) => Number(this.#engine.longs[(fields >>> 3) + RATE_FIELD]) || null);
  }

  get allocations() {
    return this.#engine.c.rondel_allocations();
  }

  metadata(key) {
    const engine = this.#engine;
    const value = engine.withText(key, (text) => engine.check(engine.c.rondel_model_get_metadata(this.#handle, text, engine.out)));
    return value === 0 ? null : engine.text(value);
  }

  run(inputs) {
    const engine = this.#engine;
    const { c, out } = engine;
    const results = engine.check(c.rondel_model_run(this.#handle, this.#arguments.write(this.inputs, inputs), this.inputs.length, out));
    try {
      return engine.results(c.rondel_results_get(results, out, out + 4), this.outputs);
    } finally {
      c.rondel_results_free(results);
    }
  }

  stream() {
    return new Stream(this.#engine, this.#handle);
  }

  audioStream() {
    return new AudioStream(this.#engine, this.#handle);
  }
}

export class Stream {
  #engine;
  #handle;
  #arguments;

  constructor(engine, model) {
    const { c, out } = (this.#engine = engine);
    this.#handle = engine.check(c.rondel_stream_create(model, out));
    this.#arguments = new Arguments(engine);
    this.inputs = engine.ports(c.rondel_stream_inputs(this.#handle, out, out + 4));
    this.outputs = engine.ports(c.rondel_stream_outputs(this.#handle, out, out + 4));
  }

  #results(status) {
    const engine = this.#engine;
    engine.check(status);
    return engine.results(engine.c.rondel_stream_results(this.#handle, engine.out, engine.out + 4), this.outputs);
  }

  step(inputs) {
    return this.#results(this.#engine.c.rondel_stream_step(this.#handle, this.#arguments.write(this.inputs, inputs), this.inputs.length));
  }

  flush() {
    return this.#results(this.#engine.c.rondel_stream_flush(this.#handle));
  }

  reset() {
    this.#engine.check(this.#engine.c.rondel_stream_reset(this.#handle));
  }

  free() {
    this.#engine.c.rondel_stream_free(this.#handle);
    this.#arguments.free();
    this.#handle = 0;
  }
}

// The most samples that are copied into the module at once.
const BLOCK = 512;

export class AudioStream {
  #engine;
  #handle;
  #channels; // the address of a pointer to each input's samples, and then to each output's
  #room; // samples in each channel

  constructor(engine, model) {
    const { c, out } = (this.#engine = engine);
    this.#handle = engine.check(c.rondel_audio_create(model, 0, out));
    this.inputChannels = engine.check(c.rondel_audio_channels(this.#handle, out, out + 4));
    this.outputChannels = engine.words[(out >>> 2) + 1];
    this.latency = engine.check(c.rondel_audio_latency(this.#handle, out, out + 8));
    this.#room = Math.max(BLOCK, engine.words[(out >>> 2) + 2]);
    const count = this.inputChannels + this.outputChannels;
    this.#channels = engine.allocate(4 * count * (this.#room + 1));
    for (let k = 0; k < count; ++k) engine.words[(this.#channels >>> 2) + k] = this.#channels + 4 * (count + k * this.#room);
  }

  #start(channel) {
    return this.#engine.words[(this.#channels >>> 2) + channel] >>> 2;
  }

  // The loops copy sample by sample, since a view of part of an array would be garbage to collect.
  process(inputs, outputs) {
    const engine = this.#engine;
    if (inputs.length !== this.inputChannels || outputs.length < this.outputChannels) {
      throw new RondelError(`the model takes ${this.inputChannels} channels, and gives ${this.outputChannels}`);
    }
    const samples = inputs[0].length;
    for (let k = 0; k < inputs.length + this.outputChannels; ++k) {
      if (samples === undefined || (inputs[k] ?? outputs[k - inputs.length]).length !== samples) {
        throw new RondelError("the channels must be arrays of one length");
      }
    }
    let steps = 0;
    for (let first = 0; first < samples; first += BLOCK) {
      const count = Math.min(BLOCK, samples - first);
      for (let k = 0; k < inputs.length; ++k) {
        const start = this.#start(k);
        for (let i = 0; i < count; ++i) engine.floats[start + i] = inputs[k][first + i];
      }
      steps += engine.check(engine.c.rondel_audio_process(this.#handle, this.#channels, this.#channels + 4 * inputs.length, count, engine.out));
      for (let k = 0; k < this.outputChannels; ++k) {
        const start = this.#start(inputs.length + k);
        for (let i = 0; i < count; ++i) outputs[k][first + i] = engine.floats[start + i];
      }
    }
    return steps;
  }

  value(output = 0, index = 0) {
    const engine = this.#engine;
    const record = (engine.check(engine.c.rondel_audio_results(this.#handle, engine.out, engine.out + 4)) + output * RECORD_BYTES) >>> 2;
    const words = engine.words;
    let count = output >= 0 && output < words[(engine.out >>> 2) + 1] && words[record] !== 0 && words[record + 1] === 0 ? 1 : 0;
    for (let axis = 0; count > 0 && axis < words[record + 2]; ++axis) count *= words[(words[record + 4] >>> 2) + 2 * axis];
    return index >= 0 && index < count ? engine.floats[(words[record] >>> 2) + index] : NaN;
  }

  finish() {
    const engine = this.#engine;
    const count = engine.check(engine.c.rondel_audio_finish(this.#handle, this.#channels + 4 * this.inputChannels, engine.out));
    return Array.from({ length: this.outputChannels }, (_, k) => {
      const start = this.#start(this.inputChannels + k);
      return engine.floats.slice(start, start + count);
    });
  }

  reset() {
    this.#engine.check(this.#engine.c.rondel_audio_reset(this.#handle));
  }

  free() {
    this.#engine.c.rondel_audio_free(this.#handle);
    this.#engine.c.free(this.#channels);
    this.#handle = this.#channels = 0;
  }
}
