// Plays a sound file or the microphone through a model in an AudioWorklet, and draws the result.
// It needs the package that `./dev wasm` builds, in a folder `rondel` beside it.
import { Model, compile } from "./rondel/rondel.js";

const element = (id) => document.getElementById(id);
const TICK = 30; // milliseconds between the columns of the plot
const COLUMNS = 200;

let modelFile; // its name and its bytes
let model; // what the worklet needs, and what the page has learnt by trying it
let soundBytes;
let playing;
const errors = { model: "", sound: "", playing: "" };

// Runs an action, and shows its error, if any, in place of the last error of the same kind.
async function attempt(kind, subject, action) {
  errors[kind] = errors.playing = "";
  try {
    await action();
  } catch (error) {
    errors[kind] = `${subject}: ${error.message}`;
    if (kind === "playing") stop();
  }
  element("error").textContent = Object.values(errors).filter(Boolean).join("\n");
  showButtons();
}

function showButtons() {
  element("play").disabled = !model || !soundBytes;
  element("microphone").disabled = !model;
  element("stop").disabled = !playing;
}

async function prepareModel() {
  model = undefined;
  stop();
  element("status").textContent = "";
  const setup = { module: await compile(), bytes: await modelFile.bytes };
  try {
    setup.options = JSON.parse(element("options").value || "{}");
    const trial = new Model(setup.module, setup.bytes, setup.options);
    const givesSound = trial.audioStream().outputChannels > 0;
    if (trial.rate === null) throw new Error('it records no sample rate; give one as in the option "framing": {"rate": 16000}');
    model = { setup, rate: trial.rate, givesSound };
  } catch (error) {
    if (!(error instanceof SyntaxError) && !error.message.includes('option "')) throw error;
    element("options").parentElement.open = true;
    throw new Error(`${error.message}. The Options box takes these, as JSON.`);
  }
  element("status").textContent = `Ready, at ${model.rate} Hz${model.givesSound ? "" : ". It gives values, and no sound"}`;
}

function takeModel(file) {
  if (modelFile && modelFile.name !== file.name) element("options").value = ""; // they were the last model's
  modelFile = { name: file.name, bytes: file.arrayBuffer() };
  element("model-name").textContent = file.name;
  return attempt("model", file.name, prepareModel);
}

// A file that is not sound leaves the last sound in place.
function takeSound(file) {
  return attempt("sound", file.name, async () => {
    const bytes = await file.arrayBuffer();
    await new OfflineAudioContext(1, 1, 48000).decodeAudioData(bytes.slice(0)).catch(() => {
      throw new Error("this browser cannot play it as sound. A model must be a .rondel, .onnx, .nam or .json file; " +
        "rondel.torch.export makes one from PyTorch");
    });
    soundBytes = bytes;
    element("sound-name").textContent = file.name;
  });
}

function stop() {
  if (!playing) return;
  clearInterval(playing.timer);
  playing.microphone?.getTracks().forEach((track) => track.stop());
  playing.context.close();
  playing = undefined;
  showButtons();
}

// The context runs at the model's rate, and the browser resamples to and from it.
async function start(sourceIn) {
  stop();
  const context = new AudioContext({ sampleRate: model.rate });
  const run = (playing = { context });
  let source;
  // Another model, or Stop, may end the run during either wait, and close its context.
  try {
    await context.audioWorklet.addModule("rondel/processor.js");
    if (playing === run) source = await sourceIn(context, run);
  } catch (error) {
    if (playing === run) throw error;
  }
  if (playing !== run) return run.microphone?.getTracks().forEach((track) => track.stop());
  const node = new AudioWorkletNode(context, "rondel", { processorOptions: model.setup, channelCount: 1, channelCountMode: "explicit" });
  const [before, after] = [0, 1].map(() => new AnalyserNode(context, { fftSize: 1024 }));
  source.connect(before).connect(node).connect(after);
  // The microphone's own sound would only howl.
  after.connect(new GainNode(context, { gain: run.microphone && !model.givesSound ? 0 : 1 })).connect(context.destination);

  const columns = [];
  node.port.onmessage = ({ data }) => {
    if (playing !== run) return;
    if (data.error) return attempt("playing", "The model", () => Promise.reject(new Error(data.error)));
    columns.push({ input: peakOf(before), result: model.givesSound ? peakOf(after) : data.value || 0, load: data.load });
    columns.splice(0, columns.length - COLUMNS);
    const load = columns.reduce((sum, column) => sum + column.load, 0) / columns.length;
    const value = model.givesSound ? "" : `, first output value ${(data.value || 0).toFixed(2)}`;
    element("status").textContent = `CPU load ${(100 * load).toFixed(1)}%${value}`;
    draw(columns);
  };
  run.timer = setInterval(() => node.port.postMessage("report"), TICK);
}

function peakOf(analyser) {
  const samples = new Float32Array(analyser.fftSize);
  analyser.getFloatTimeDomainData(samples);
  return samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0);
}

function draw(columns) {
  const { width, height } = element("plot");
  const pen = element("plot").getContext("2d");
  const step = width / COLUMNS;
  const loudest = Math.max(0.05, ...columns.map((column) => Math.max(column.input, model.givesSound ? column.result : 0)));
  const wave = (field, colour, thickness) => {
    pen.fillStyle = colour;
    columns.forEach((column, k) => {
      const size = (0.9 * height * column[field]) / loudest;
      pen.fillRect(k * step + (step - thickness) / 2, (height - size) / 2, thickness, size);
    });
  };
  pen.clearRect(0, 0, width, height);
  wave("input", "#bbb", step - 1);
  if (model.givesSound) return wave("result", "#1f6fb4", step / 2);
  Object.assign(pen, { strokeStyle: "#1f6fb4", lineWidth: 4 });
  pen.beginPath();
  const values = columns.map((column) => column.result);
  const [least, most] = [Math.min(0, ...values), Math.max(1, ...values)];
  values.forEach((value, k) => pen.lineTo(k * step, height * (0.97 - (0.94 * (value - least)) / (most - least))));
  pen.stroke();
}

async function soundFile(context, run) {
  const source = new AudioBufferSourceNode(context, { buffer: await context.decodeAudioData(soundBytes.slice(0)) });
  source.onended = () => setTimeout(() => playing === run && stop(), 300);
  source.start(context.currentTime + 0.1);
  return source;
}

async function microphone(context, run) {
  run.microphone = await navigator.mediaDevices.getUserMedia({ audio: { noiseSuppression: false, autoGainControl: false } });
  return context.createMediaStreamSource(run.microphone);
}

element("model").onchange = ({ target }) => target.files[0] && takeModel(target.files[0]);
element("sound").onchange = ({ target }) => target.files[0] && takeSound(target.files[0]);
element("options").onchange = () => modelFile && attempt("model", modelFile.name, prepareModel);
element("play").onclick = () => attempt("playing", "Playing", () => start(soundFile));
element("microphone").onclick = () => attempt("playing", "The microphone", () => start(microphone));
element("stop").onclick = stop;
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  for (const file of [...event.dataTransfer.files]) {
    await (/\.(rondel|onnx|nam|json)$/i.test(file.name) ? takeModel(file) : takeSound(file));
  }
};
