export interface Bagged {
  /** The bag's to set. */
  place: number
}

/** A set in no order, for things that pass through quickly. A Set would hash each one, and resize as it fills and empties. */
export class Bag<Item extends Bagged> {
  private readonly items: Item[] = []

  get size(): number {
    return this.items.length
  }

  has(item: Item): boolean {
    return item.place < this.items.length && this.items[item.place] === item
  }

  /** It must not be in the bag already. */
  add(item: Item): void {
    item.place = this.items.push(item) - 1
  }

  /** Returns whether it was there. */
  delete(item: Item): boolean {
    if (!this.has(item)) return false
    const last = this.items[this.items.length - 1]
    last.place = item.place
    this.items[item.place] = last
    this.items.pop()
    return true
  }

  list(): Item[] {
    return [...this.items]
  }
}
