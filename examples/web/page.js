// Plays a sound file or the microphone through a model in an AudioWorklet, and draws the result.
// It needs the package that `./dev wasm` builds, in a folder `rondel` beside it.
import { Model, compile } from "./rondel/rondel.js";

const element = (id) => document.getElementById(id);
const TICK = 30; // milliseconds between the columns of the plot
const COLUMNS = 200;

let modelBytes;
let model; // what the worklet needs, and what the page has learnt by trying it
let soundBytes;
let playing;

// Runs an action, and shows any error on the page.
async function attempt(subject, action) {
  element("error").textContent = "";
  try {
    await action();
  } catch (error) {
    stop();
    element("error").textContent = `${subject}: ${error.message}`;
  }
  showButtons();
}

function showButtons() {
  element("play").disabled = !model || !soundBytes;
  element("microphone").disabled = !model;
  element("stop").disabled = !playing;
}

async function prepareModel() {
  stop();
  model = undefined;
  element("status").textContent = "";
  if (!modelBytes) return;
  const setup = { module: await compile(), bytes: modelBytes, options: JSON.parse(element("options").value || "{}") };
  const trial = new Model(setup.module, setup.bytes, setup.options);
  model = { setup, rate: trial.rate, givesSound: trial.audioStream().outputChannels > 0 };
  element("status").textContent = `Ready, at ${model.rate ?? "any"} Hz`;
}

function takeModel(file) {
  return attempt(file.name, async () => {
    element("model-name").textContent = file.name;
    modelBytes = await file.arrayBuffer();
    await prepareModel();
  });
}

function takeSound(file) {
  return attempt(file.name, async () => {
    element("sound-name").textContent = file.name;
    soundBytes = undefined;
    const bytes = await file.arrayBuffer();
    await new OfflineAudioContext(1, 1, 48000).decodeAudioData(bytes.slice(0)).catch(() => {
      throw new Error("this browser cannot play it as sound");
    });
    soundBytes = bytes;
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
  const context = new AudioContext({ sampleRate: model.rate ?? undefined });
  const run = (playing = { context });
  await context.audioWorklet.addModule("rondel/processor.js");
  const node = new AudioWorkletNode(context, "rondel", { processorOptions: model.setup, channelCount: 1, channelCountMode: "explicit" });
  const source = await sourceIn(context, run);
  if (playing !== run) return run.microphone?.getTracks().forEach((track) => track.stop());
  const [before, after] = [0, 1].map(() => new AnalyserNode(context, { fftSize: 1024 }));
  source.connect(before).connect(node).connect(after);
  // The microphone's own sound would only howl.
  after.connect(new GainNode(context, { gain: run.microphone && !model.givesSound ? 0 : 1 })).connect(context.destination);

  const columns = [];
  node.port.onmessage = ({ data }) => {
    if (data.error) return attempt("The model", () => Promise.reject(new Error(data.error)));
    columns.push({ input: peakOf(before), result: model.givesSound ? peakOf(after) : data.value, load: data.load });
    columns.splice(0, columns.length - COLUMNS);
    const load = columns.reduce((sum, column) => sum + column.load, 0) / columns.length;
    const value = model.givesSound ? "" : `, probability ${(data.value || 0).toFixed(2)}`;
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
  columns.forEach((column, k) => pen.lineTo(k * step, height * (0.97 - 0.94 * (column.result || 0))));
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
element("options").onchange = () => attempt("The options", prepareModel);
element("play").onclick = () => attempt("Playing", () => start(soundFile));
element("microphone").onclick = () => attempt("The microphone", () => start(microphone));
element("stop").onclick = stop;
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  for (const file of [...event.dataTransfer.files]) {
    await (/\.(rondel|onnx|nam|json)$/i.test(file.name) ? takeModel(file) : takeSound(file));
    if (element("error").textContent) break;
  }
};
