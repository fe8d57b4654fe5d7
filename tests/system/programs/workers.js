// The event loop, timers, the thread pool, a worker thread, compiled code and garbage.
const { Worker, isMainThread, parentPort } = require("worker_threads");
const { once } = require("events");
const { promisify } = require("util");
const pbkdf2 = promisify(require("crypto").pbkdf2);

function churn(seed) {
  const table = new Map();
  for (let i = 0; i < 100000; i++) {
    seed = (Math.imul(seed, 1103515245) + 12345) >>> 0;
    table.set(seed % 5003, { seed, text: String(seed) });
  }
  return [...table.values()].reduce((sum, item) => (sum + item.seed + item.text.length) >>> 0, 0);
}

async function main() {
  const worker = new Worker(__filename);
  let seed = 1;
  for (let step = 0; step < 40; step++) {
    worker.postMessage(seed);
    const [[theirs], key] = await Promise.all([
      once(worker, "message"),
      pbkdf2(String(seed), "salt", 5000, 4, "sha256"),
      promisify(setTimeout)(2),
    ]);
    seed = churn(theirs ^ key.readInt32LE());
    console.log(step, seed);
  }
  await worker.terminate();
}

if (isMainThread) main();
else parentPort.on("message", (seed) => parentPort.postMessage(churn(seed)));
