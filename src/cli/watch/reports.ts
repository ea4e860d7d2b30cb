import type { Received } from '../../observe/activity'
import { statsKey } from '../../observe/reporter'
import type { Client } from '../connect'

/** Above the length to which report-stats trims the stream. */
const MOST_ENTRIES = 2500

function parse([id, [, json]]: [string, string[]]): Received[] {
  try {
    const report: Received = { ...JSON.parse(json), at: Number.parseInt(id, 10) }
    const { cache, ms, counts, missLeader } = report
    const isSound = [ms, missLeader.lead, ...Object.values(counts)].every((n) => Number.isFinite(n) && n >= 0)
    return isSound && typeof cache === 'string' ? [report] : []
  } catch {
    // Anyone can write to the stream, and one foreign entry should not hide the fleet.
    return []
  }
}

/** The reports that the fleet has published after the entry `after`, oldest first, and the id of the last entry. */
export async function readReports(client: Client, prefix: string, after = '0-0') {
  const entries = (await client.xrevrange(statsKey(prefix), '+', `(${after}`, 'COUNT', MOST_ENTRIES)).reverse()
  return { reports: entries.flatMap(parse), last: entries.at(-1)?.[0] ?? after }
}
