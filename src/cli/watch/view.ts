import { type Activity, average, missRate } from '../../observe/activity'
import { formatCount as count, formatShare } from '../../observe/format'
import { type Kind, RECENT_SECONDS } from '../../observe/verdict'
import type { Chart, Tone, View } from '../page/view'
import type { Snapshot } from './fleet'

const SHOWN_SECONDS = 60
const LONGEST_KEY = 48
const TONES: Partial<Record<Kind, Tone>> = { calm: 'good', idle: 'plain', capacity: 'warn' }

function chartOf(history: Activity[]): Chart {
  const seconds = history.slice(-SHOWN_SECONDS)
  const hitRates = seconds.map((second) => (second.gets > 0 ? 100 * (1 - missRate(second)) : null))
  return {
    x: Array.from({ length: SHOWN_SECONDS }, (_, at) => at + 1 - SHOWN_SECONDS),
    unit: 'loads and refusals a second',
    series: [
      { label: 'refusals', tone: 'warn', values: seconds.map(({ refusals }) => refusals) },
      { label: 'loads', tone: 'bad', values: seconds.map(({ loads }) => loads) },
      { label: 'hit rate', tone: 'good', values: hitRates, isPercent: true },
    ],
  }
}

function cacheRow({ name, seconds, verdict }: Snapshot['caches'][number]): string[] {
  const now = average(seconds.slice(-RECENT_SECONDS))
  const hitRate = now.gets > 0 ? formatShare(1 - missRate(now)) : '-'
  return [name, count(now.gets), hitRate, ...[now.loads, now.refusals, now.failures].map(count), verdict.kind]
}

export function watchView(place: string, { verdict, processes, seconds, caches, hottest }: Snapshot): View {
  const { kind, evidence, remedy } = verdict
  const isAboutOne = caches.length > 1 && remedy !== undefined && kind !== 'outage'
  const shorten = (key: string) => (key.length > LONGEST_KEY ? `${key.slice(0, LONGEST_KEY - 1)}…` : key)
  return {
    title: 'breakwater watch',
    intro: `${processes} ${processes === 1 ? 'process' : 'processes'} reporting to ${place}`,
    banner: {
      tone: TONES[kind] ?? 'bad',
      title: kind,
      lines: [isAboutOne ? `${caches[0].name}: ${evidence}` : evidence, ...(remedy ? [remedy] : [])],
    },
    panels: [
      { title: 'Hit rate and origin load', caption: 'the last minute', chart: chartOf(seconds) },
      {
        title: 'Caches',
        caption: `per second, averaged over the last ${RECENT_SECONDS} s`,
        table: [['cache', 'gets', 'hit rate', 'loads', 'refusals', 'failed', 'verdict'], ...caches.map(cacheRow)],
      },
      {
        title: 'Hottest keys',
        caption: 'gets, halving every ten minutes',
        table: [['key', 'score'], ...hottest.map(({ key, score }) => [shorten(key), count(score)])],
      },
    ],
  }
}
