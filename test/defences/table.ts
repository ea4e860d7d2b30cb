export const FILTER = 'bw::bloom:{item}'
export const REPLACEMENT = `${FILTER}:next`

/** An origin that has a row for each of these ids, and notes what it is asked for. */
export function table(ids) {
  const rows = new Set(ids)
  const loaded = []
  function load(id) {
    loaded.push(id)
    return rows.has(id) ? { id } : null
  }
  return {
    rows,
    loaded,
    load,
    loadMany: (wanted) => new Map(wanted.map((id) => [id, load(id)])),
    /** A snapshot, like a query's. */
    ids: () => [...rows],
  }
}
