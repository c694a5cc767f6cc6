// The runs as the server has them. After the first reading, only the new end of each metrics.jsonl is fetched.

export const isLive = (status) => ["starting", "running"].includes(status.state);

export async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export class Run {
  constructor(index, name, catalog) {
    Object.assign(this, { index, name, catalog, status: { state: "unreadable" } });
    this.forget();
  }

  forget() {
    Object.assign(this, { rows: [], marks: [], keys: new Set(), offset: 0, evaluations: 0 });
  }

  // Resolves to whether the charts have anything new.
  async refresh({ status, error }) {
    if (error) {
      this.status = { state: "unreadable", reason: error };
      return false;
    }
    const before = this.status;
    if (status.heartbeat === before.heartbeat && status.state === before.state) return false;
    // A resume drops the rows after its checkpoint.
    const resumed = status.session !== before.session;
    const bytes = await (await get(`api/rows?run=${this.index}&offset=${resumed ? 0 : this.offset}`)).arrayBuffer();
    if (resumed) this.forget();
    this.status = status;
    this.offset += bytes.byteLength;
    for (const line of new TextDecoder().decode(bytes).split("\n")) this.add(line);
    return resumed || bytes.byteLength > 0 || status.events?.at(-1)?.seconds !== before.events?.at(-1)?.seconds;
  }

  add(line) {
    let row;
    try {
      row = JSON.parse(line);
    } catch {
      return;
    }
    if (typeof row?.seconds !== "number" || row.format > this.catalog.format) return;
    if (row.evaluations === this.evaluations) for (const key of this.catalog.evaluated) row[key] = null;
    this.evaluations = row.evaluations;
    for (const key in row) if (row[key] !== null) this.keys.add(key);
    this.marks.push(...(row.events ?? []));
    this.rows.push(row);
  }

  // In a long run rows are minutes apart, and the latest events are only in the status.
  get events() {
    const written = this.rows.at(-1)?.seconds ?? 0;
    return [...this.marks, ...(this.status.events ?? []).filter((event) => event.seconds > written)];
  }

  // One key against another as [xs, ys], averaged into at most `points` points between `from` and `to`.
  series(xKey, yKey, from, to, points) {
    const xs = [], ys = [], width = (to - from) / points || 1;
    let bucket, count = 0;
    for (const row of this.rows) {
      const x = row[xKey], y = row[yKey];
      if (y === null || y === undefined || x < from || x > to) continue;
      const place = Math.floor((x - from) / width), last = xs.length - 1;
      // Counts go back a little when a learner restarts from its checkpoint.
      if (place <= bucket) {
        count += 1;
        if (place === bucket) xs[last] += (x - xs[last]) / count;
        ys[last] += (y - ys[last]) / count;
      } else {
        [bucket, count] = [place, 1];
        xs.push(x);
        ys.push(y);
      }
    }
    return [xs, ys];
  }
}
