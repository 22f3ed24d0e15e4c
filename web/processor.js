// The AudioWorkletProcessor "rondel", which runs a model on its input.
//
// Its processorOptions are {module, bytes, options}, as for `new Model`. A model that gives no audio passes its input
// on. The port gets {error} if the model fails. In reply to any message it gets {value, load}: the first value of the
// model's first output, and the share of real time that the model took since the last reply.
import { Model } from "./rondel.js";

class RondelProcessor extends AudioWorkletProcessor {
  busy = 0; // milliseconds
  samples = 0;
  silence = new Float32Array(128);

  constructor({ processorOptions: { module, bytes, options } }) {
    super();
    try {
      const model = new Model(module, bytes, options);
      if (model.rate !== null && model.rate !== sampleRate) {
        throw new Error(`the model is for ${model.rate} Hz, and the AudioContext runs at ${sampleRate}`);
      }
      this.audio = model.audioStream();
      this.inputs = new Array(this.audio.inputChannels);
      this.port.onmessage = () => this.report();
    } catch (error) {
      this.port.postMessage({ error: error.message });
    }
  }

  report() {
    this.port.postMessage({ value: this.audio?.value(), load: (this.busy * sampleRate) / 1000 / Math.max(this.samples, 1) });
    this.busy = this.samples = 0;
  }

  process(inputs, outputs) {
    if (!this.audio) return false;
    const output = outputs[0];
    for (let k = 0; k < this.inputs.length; ++k) this.inputs[k] = inputs[0][k] ?? this.silence;
    // The only clock here counts whole milliseconds, which is right on average.
    const start = Date.now();
    try {
      this.audio.process(this.inputs, output);
    } catch (error) {
      this.port.postMessage({ error: error.message });
      this.audio = null;
      return false;
    }
    this.busy += Date.now() - start;
    this.samples += output[0].length;
    for (let k = this.audio.outputChannels; k < output.length; ++k) output[k].set(this.audio.outputChannels > 0 ? output[0] : this.inputs[0]);
    return true;
  }
}

registerProcessor("rondel", RondelProcessor);
