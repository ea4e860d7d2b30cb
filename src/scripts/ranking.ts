import { type Duration, invalid, milliseconds, onlyOptions, wholeNumber } from '../checks'
import { checkedKey } from './entries'
import { chunks, type Runner } from './runner'

export interface RankOptions {
  /** How many keys the ranking keeps: 1,000 by default, 100,000 at most. */
  capacity?: number
  /** 10 minutes by default. */
  halfLife?: Duration
  /** `'recency'` ranks by the latest access instead of the decayed count. */
  by?: 'frequency' | 'recency'
}

export interface HotKey {
  key: string
  /** The count as it has decayed by now; in a ranking by recency, the moment of the latest access in ms. */
  score: number
}

const MAX_CAPACITY = 100_000

export function rankingScripts(runner: Runner) {
  return {
    async rankHotKeys(ranking: string, counts: Iterable<readonly [string, number]>, options: RankOptions = {}) {
      onlyOptions('rank-hot-keys', options, ['capacity', 'halfLife', 'by'])
      const { capacity = 1000, halfLife = '10m', by = 'frequency' } = options
      if (by !== 'frequency' && by !== 'recency') throw invalid('by', "'frequency' or 'recency'", by)
      const settings = [
        String(wholeNumber('capacity', capacity, MAX_CAPACITY)),
        by === 'recency' ? by : String(milliseconds('halfLife', halfLife)),
      ]
      const pairs = Array.from(counts, ([key, count]) => {
        if (!(typeof count === 'number' && count > 0 && count <= 1e15)) throw invalid('count', 'above 0', count)
        return [checkedKey(key), String(count)]
      })
      for (const batch of chunks(pairs)) {
        await runner.run('rank-hot-keys', [checkedKey(ranking)], [...settings, ...batch.flat()])
      }
    },

    async topHotKeys(ranking: string, n: number): Promise<HotKey[]> {
      const args = [String(Math.min(wholeNumber('n', n), MAX_CAPACITY))]
      const reply = (await runner.run('top-hot-keys', [checkedKey(ranking)], args)) as string[]
      return chunks(reply, 2).map(([key, score]) => ({ key, score: Number(score) }))
    },
  }
}
