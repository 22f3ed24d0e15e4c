// Streams a clip through a model in blocks, for webassembly.py. It runs in Node and in a page.
import { Model } from "./rondel/rondel.js";

// `read` gives the bytes of a file. The result has the output: samples, or else the first value after each block.
export async function streamClip(read, { variant, file, options, block }) {
  const model = new Model(await WebAssembly.compile(await read(`rondel/${variant}.wasm`)), await read(file), options);
  const clip = new Float32Array(new Uint8Array(await read("clip.f32")).buffer);
  const audio = model.audioStream();
  const output = new Float32Array(clip.length);
  const blocksOf = (samples) => Array.from({ length: clip.length / block }, (_, k) => [samples.subarray(k * block, (k + 1) * block)]);
  const [inputs, outputs] = [blocksOf(clip), blocksOf(output)];
  const values = new Float32Array(inputs.length);

  const before = model.allocations;
  let seconds = Infinity;
  for (const first = performance.now(); performance.now() - first < 1000; ) {
    audio.reset();
    const start = performance.now();
    for (let k = 0; k < inputs.length; ++k) {
      audio.process(inputs[k], outputs[k]);
      values[k] = audio.value();
    }
    seconds = Math.min(seconds, (performance.now() - start) / 1000 / inputs.length);
  }
  return {
    output: Array.from(audio.outputChannels > 0 ? output : values),
    allocationsBefore: before,
    allocations: model.allocations - before,
    hasSameBits: model.hasSameBits,
    seconds,
  };
}
