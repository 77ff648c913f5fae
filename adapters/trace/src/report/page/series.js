// Reads the intervals that series.rs packs; its comment gives the format.

class Numbers {
  constructor(text) {
    this.text = text;
    this.at = 0;
  }

  next() {
    let value = 0;
    for (let scale = 1, digit = 32; digit >= 32; scale *= 32) {
      digit = this.text.charCodeAt(this.at++) - 63;
      value += (digit & 31) * scale;
    }
    return value % 2 ? -(value + 1) / 2 : value / 2;
  }
}

class Series {
  #groups;
  #detail;

  constructor(index, fields) {
    this.index = index;
    this.fields = new Array(fields);
  }

  /** Read on first use, so that ranks that are never scrolled into view cost nothing. */
  get groups() {
    if (this.#groups) return this.#groups;
    const numbers = new Numbers(this.index.textContent);
    this.#groups = [];
    for (let offset = 0; numbers.at < numbers.text.length;) {
      const start = numbers.next(),
        end = start + numbers.next(),
        count = numbers.next(),
        length = numbers.next();
      const times = [];
      for (let left = 2 * numbers.next(); left > 0; left--) times.push(numbers.next());
      this.#groups.push({ start, end, count, offset, hasDetail: length > 0, times });
      offset += length;
    }
    return this.#groups;
  }

  groupsWithin({ from, to }) {
    return this.groups.filter((group) => group.end >= from && group.start <= to);
  }

  /** Calls `visit(start, end, fields)` for each interval of `group` in view. The array of fields is reused. */
  each(group, { from, to }, visit) {
    const numbers = (this.#detail ??= new Numbers(this.index.nextElementSibling.textContent));
    const fields = this.fields.fill(0);
    numbers.at = group.offset;
    for (let left = group.count, end = group.start; left > 0; left--) {
      end += numbers.next();
      const start = end - numbers.next();
      for (let field = 0; field < fields.length; field++) fields[field] += numbers.next();
      if (end >= from && start <= to) visit(start, end, fields);
    }
  }
}
