import { createHash } from 'node:crypto'
import type { FeedContext } from './source'

export interface Place {
  file: string
  /** When the file was begun, in seconds since the epoch. */
  created: number
  offset: number
}

/** A file's name and an offset mean something only on one server, and only until its log is reset. */
export interface Position extends Place {
  server: number
}

const VERSION = 1
const THIRTY_DAYS_S = 30 * 86_400

export const LOAD = `return redis.call('GET', KEYS[1])`
export const SAVE = `return redis.call('SET', KEYS[1], ARGV[1], 'EX', '${THIRTY_DAYS_S}')`

/** Followers of different tables or caches must not share a position: one would move it past the other's changes. */
export function positionKey(prefix: string, database: string, tables: FeedContext['tables']): string {
  const pairs = Object.entries(tables).flatMap(([table, caches]) => caches.map((cache) => `${table}>${cache}`))
  const digest = createHash('sha256').update([database, ...pairs.sort()].join('\n'))
  return `${prefix}:binlog:${digest.digest('hex').slice(0, 16)}`
}

export function formatPosition({ server, file, created, offset }: Position): string {
  return JSON.stringify({ v: VERSION, server, file, created, offset })
}

/** Anything but a whole position of this version counts as none. */
export function parsePosition(stored: string): Position | undefined {
  try {
    const { v, server, file, created, offset } = JSON.parse(stored)
    const isWhole = typeof file === 'string' && [server, created, offset].every((n) => n === n >>> 0)
    return v === VERSION && isWhole ? { server, file, created, offset } : undefined
  } catch {
    return undefined
  }
}
