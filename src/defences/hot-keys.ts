import type { Scripts } from '../scripts/scripts'

export const RANKING_CAPACITY = 1000
const TABLE_SIZE = 8192
/** After this many gets in one second, only one in 8 is counted, then one in 64, each with that weight. */
const EXACT_COUNTS = 32_768

export function rankingKey(prefix: string, cache: string): string {
  return `${prefix}:hot:${cache}`
}

export interface IdCodec<Id> {
  encode(id: Id): string
  decode(member: string): Id
}

/** Counts gets in a bounded table, and adds them to the fleet's ranking when it is flushed. */
export class HotKeys<Id> {
  private table = new Map<string, { id: Id; count: number }>()
  private counted = 0
  private weight = 1
  private skip = 0

  constructor(
    private readonly scripts: Scripts,
    private readonly ranking: string,
    private readonly ids: IdCodec<Id>,
  ) {}

  count(key: string, id: Id): void {
    if (--this.skip < 0) this.record(key, id)
  }

  async flush(): Promise<void> {
    const hottest = [...this.table.values()].sort((a, b) => b.count - a.count).slice(0, RANKING_CAPACITY)
    this.table = new Map()
    this.counted = this.skip = 0
    this.weight = 1
    const counts = hottest.flatMap(({ id, count }) => {
      try {
        return [[this.ids.encode(id), count] as const]
      } catch {
        // An id that cannot be stored could not be given back to its loader either.
        return []
      }
    })
    await this.scripts.rankHotKeys(this.ranking, counts, { capacity: RANKING_CAPACITY })
  }

  async top(n: number): Promise<{ id: Id; score: number }[]> {
    const top = await this.scripts.topHotKeys(this.ranking, n)
    return top.map(({ key, score }) => ({ id: this.ids.decode(key), score }))
  }

  private record(key: string, id: Id): void {
    const row = this.table.get(key)
    if (row) row.count += this.weight
    else {
      if (this.table.size >= TABLE_SIZE) this.dropColdHalf()
      this.table.set(key, { id, count: this.weight })
    }
    if (++this.counted % EXACT_COUNTS === 0) this.weight *= 8
    // A random gap, because a fixed one would fall in step with callers that read keys in a cycle.
    this.skip = this.weight === 1 ? 0 : Math.floor(Math.random() * (2 * this.weight - 1))
  }

  private dropColdHalf(): void {
    const median = Float64Array.from(this.table.values(), ({ count }) => count).sort()[TABLE_SIZE / 2]
    const kept: typeof this.table = new Map()
    for (const [key, row] of this.table) if (row.count > median) kept.set(key, row)
    this.table = kept
  }
}
