// Rows of numbers in one growing array, since an hour's samples as separate arrays would crowd a phone.

/** The first column is time, in rising order. */
export class Table {
  constructor(names, values = new Float64Array()) {
    Object.assign(this, { names, values, width: names.length, length: values.length / names.length });
  }

  push(row) {
    const start = this.length++ * this.width;
    if (start === this.values.length) {
      const grown = new Float64Array(2 * this.length * this.width);
      grown.set(this.values);
      this.values = grown;
    }
    this.values.set(row, start);
  }

  row(index) {
    return this.values.subarray(index * this.width, (index + 1) * this.width);
  }

  /** A copy of some rows' values, end to end. */
  slice(first = 0, end = this.length) {
    return this.values.slice(first * this.width, end * this.width);
  }

  /** A function from a row's index to its value in this column. */
  column(name) {
    const offset = this.names.indexOf(name);
    return (index) => this.values[index * this.width + offset];
  }

  time(index) {
    return this.values[index * this.width];
  }

  /** The index of the first row at or after `time`, or `length`. */
  search(time) {
    let [low, high] = [0, this.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.time(middle) < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
