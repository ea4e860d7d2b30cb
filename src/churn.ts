/**
 * For a Map or Set that things pass through quickly: assign its result before each add. Once V8 has moved such a table
 * to the old generation, every table that it outgrows is made there too, and keeps whatever passed through it alive
 * until a full collection.
 */
export function renewed<T extends Map<unknown, unknown> | Set<unknown>>(table: T): T {
  return table.size > 0 ? table : ((table instanceof Map ? new Map() : new Set()) as T)
}
