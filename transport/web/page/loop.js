// Asking again and again, without wearing the monitor out.

const HIDDEN_PERIOD_MS = 30000;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A Loop calls load once a period, and then done with its result or its error.
class Loop {
  #run = 0; // rises whenever answers that are under way are not wanted any more
  hurry = () => {}; // loads as soon as the monitor has had its rest

  constructor(period, load, done) {
    Object.assign(this, { period, load, done });
  }

  stop() {
    this.#run++;
  }

  async restart() {
    for (const run = ++this.#run; run === this.#run; ) {
      const start = performance.now();
      const hurried = new Promise((resolve) => (this.hurry = resolve));
      const [result, error] = await this.load().then((result) => [result], (error) => [null, error]);
      if (run !== this.#run) return;
      this.done(result, error);

      // An answer can cost the monitor a pass over its table, so the slower they
      // are, the longer it is left alone.
      const rest = sleep(Math.min(Math.max(4 * (performance.now() - start), 200), 5000));
      await Promise.all([rest, Promise.race([hurried, sleep(document.hidden ? HIDDEN_PERIOD_MS : this.period)])]);
    }
  }
}
