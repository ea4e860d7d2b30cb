import { invalid, onlyOptions } from '../checks'
import { BreakwaterError, hasCode, messageOf } from '../errors'
import { type Change, type Row, splitTable } from './source'

interface Invalidated {
  readonly name: string
  invalidateMany(ids: Iterable<unknown>): Promise<void>
  clear(): Promise<void>
}

export interface Target {
  cache: Invalidated
  /** The row's id in the cache, or null if it has none there. */
  id(row: Row): unknown
}

/** What a batch asks of each cache. */
export type Plan = Map<Invalidated, Set<unknown> | 'clear'>

const CHANGES_NO_ROW = /^\s*(begin|commit|rollback|savepoint|analyze|optimize|flush|grant|revoke|xa (?!commit))/i

function wordPattern(name: string): RegExp {
  return new RegExp(`(?<![\\w$])${name.replace(/\W/g, '\\$&')}(?![\\w$])`, 'i')
}

/** Names are compared without regard to case: servers differ, and one invalidation too many is harmless. */
function routeOf(name: string, target: Target) {
  const where = `tables.${name}`
  const { cache, id } = onlyOptions(where, target, ['cache', 'id'])
  if (typeof cache?.invalidateMany !== 'function') throw invalid(`${where}.cache`, 'a cache', cache)
  if (typeof id !== 'function') throw invalid(`${where}.id`, 'a function from a row to its id', id)
  const own = splitTable(name.toLowerCase())
  const isIn = (database: string | undefined) => !own.database || !database || database === own.database
  const tableWord = wordPattern(own.table)
  const databaseWord = wordPattern(own.database ?? '')

  /** SQL is not parsed: a statement that so much as names the table may have changed it. */
  function isTouchedBy(sql: string, database: string | undefined): boolean {
    if (CHANGES_NO_ROW.test(sql)) return false
    // The rows of an XA transaction were logged when it was prepared, and may have been loaded again since.
    if (/^\s*xa commit/i.test(sql)) return true
    const isHere = isIn(database?.toLowerCase()) || databaseWord.test(sql)
    return isHere && (tableWord.test(sql) || /\bdrop\s+(database|schema)\b/i.test(sql))
  }

  function matches(change: Change): boolean {
    if (change.type === 'gap') return true
    if (change.type === 'statement') return isTouchedBy(change.sql, change.database)
    const { database, table } = splitTable(change.table.toLowerCase())
    return table === own.table && isIn(database)
  }

  return { name, cache, id, matches }
}

/** Turns changes into invalidations. Whenever it cannot tell which ids changed, it clears the cache. */
export class Routes {
  readonly tables: Record<string, string[]> = Object.create(null)
  private readonly routes: ReturnType<typeof routeOf>[]

  constructor(
    tables: Record<string, Target | Target[]>,
    private readonly report: (error: unknown) => void,
  ) {
    this.routes = Object.entries(tables ?? {}).flatMap(([name, targets]) =>
      [targets].flat().map((target) => routeOf(name, target)),
    )
    if (this.routes.length === 0) throw invalid('tables', 'an object that names at least one table', tables)
    for (const { name, cache } of this.routes) this.tables[name] = [...(this.tables[name] ?? []), cache.name]
  }

  plan(changes: Change[]): Plan {
    const plan: Plan = new Map()
    for (const change of changes) {
      if (change.type === 'gap') this.report(new BreakwaterError('FEED_GAP', `${change.reason}: clearing the caches`))
      for (const { cache, id, matches } of this.routes) {
        if (!matches(change)) continue
        const ids = change.type === 'rows' ? (plan.get(cache) ?? new Set()) : 'clear'
        plan.set(cache, ids)
        if (ids === 'clear' || change.type !== 'rows') continue
        try {
          for (const row of change.rows) {
            const found = id(row)
            if (found === undefined) throw new Error(`id(row) is undefined; the row has ${Object.keys(row).join(', ')}`)
            if (found !== null) ids.add(found)
          }
        } catch (error) {
          this.clearInstead(plan, cache, error)
        }
      }
    }
    return plan
  }

  /** What is confirmed leaves the plan, so that a retry repeats only the rest. */
  async carryOut(plan: Plan): Promise<void> {
    const outcomes = await Promise.allSettled(
      [...plan].map(async ([cache, ids]) => {
        if (ids !== 'clear') {
          await cache.invalidateMany(ids).catch((error) => {
            if (hasCode(error, 'INVALIDATION_UNCONFIRMED') || hasCode(error, 'CLOSED')) throw error
            this.clearInstead(plan, cache, error)
          })
        }
        if (plan.get(cache) === 'clear') await cache.clear()
        plan.delete(cache)
      }),
    )
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
  }

  private clearInstead(plan: Plan, cache: Invalidated, cause: unknown): void {
    plan.set(cache, 'clear')
    const message = `Clearing '${cache.name}', since a changed row gave no usable id: ${messageOf(cause)}`
    this.report(new BreakwaterError('UNREADABLE_CHANGE', message, cause))
  }
}
