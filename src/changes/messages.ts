import type { Change, Row } from './source'

const JSON_STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g
/** What Debezium Server writes for a null value, such as the tombstone that follows a delete. */
const TOMBSTONE = 'default'

function isObject(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

function isRounded(value: unknown): boolean {
  return typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER
}

function textOr(value: unknown): string | undefined {
  return typeof value === 'string' && value !== '' ? value : undefined
}

function tableName(database: unknown, table: unknown): string {
  if (!textOr(table)) throw new Error('it names no table')
  return textOr(database) ? `${database}.${table}` : `${table}`
}

function rowsOf(table: string, images: unknown[]): Change[] {
  if (images.length === 0 || !images.every(isObject)) throw new Error('it holds no row, or a row that is not an object')
  return [{ type: 'rows', table, rows: images }]
}

function fromDebezium({ op, source, before, after }: Row): Change[] {
  if (op === 'm') return []
  const { db, schema, table } = isObject(source) ? source : ({} as Row)
  const name = tableName(schema ?? db, table)
  if (op === 't') return [{ type: 'truncate', table: name }]
  if (!['c', 'r', 'u', 'd'].includes(op as string)) throw new Error(`its op ${JSON.stringify(op)} is unknown`)
  return rowsOf(name, [before, after].filter(Boolean))
}

function fromCanal({ type, isDdl, database, table, sql, data, old }: Row): Change[] {
  if (type === 'TRUNCATE') return [{ type: 'truncate', table: tableName(database, table) }]
  if (isDdl) return [{ type: 'statement', sql: `${sql ?? ''} ${table ?? ''}`, database: textOr(database) }]
  // With binlog_rows_query_log_events, each statement's text comes before its rows.
  if (type === 'QUERY') return []
  const rows: unknown[] = Array.isArray(data) ? data : []
  // `old` holds only the columns that changed.
  const oldRows = Array.isArray(old) ? old.map((changed, at) => ({ ...(rows[at] as Row), ...changed })) : []
  return rowsOf(tableName(database, table), [...oldRows, ...rows])
}

function fromJson(json: unknown): Change[] {
  const event = isObject(json) && 'payload' in json ? json.payload : json
  if (event === null) return []
  if (!isObject(event)) throw new Error('it is not a JSON object')
  if ('op' in event) return fromDebezium(event)
  if ('type' in event && ('data' in event || 'isDdl' in event)) return fromCanal(event)
  if (typeof event.ddl === 'string')
    return [{ type: 'statement', sql: event.ddl, database: textOr(event.databaseName) }]
  const isHeartbeat = Object.keys(event).join() === 'ts_ms'
  if (isHeartbeat || 'event_count' in event) return []
  throw new Error('it is neither a Debezium change event nor a Canal flat message')
}

/** Reads a stream entry's names and values. Throws the reason if it cannot. */
export function readMessage(parts: string[]): Change[] {
  const fields = new Map<string, string>()
  for (let at = 0; at < parts.length; at += 2) fields.set(parts[at], parts[at + 1])
  if (fields.has('table')) {
    const { table, ...row } = Object.fromEntries(fields)
    return rowsOf(tableName(undefined, table), fields.size > 1 ? [row] : [])
  }
  const text = (parts.length === 2 ? parts[1] : fields.get('value'))?.trim()
  if (text === undefined) throw new Error("it has several fields, and none is 'table' or 'value'")
  if (text === TOMBSTONE) return []

  const changes = fromJson(JSON.parse(text))
  const rows = changes.flatMap((change) => (change.type === 'rows' ? change.rows : []))
  if (!rows.some((row) => Object.values(row).some(isRounded))) return changes
  // Node 20's JSON.parse cannot give a number's digits, so those that a double would round are quoted first.
  return fromJson(
    JSON.parse(text.replace(JSON_STRING_OR_NUMBER, (token) => (isRounded(+token) ? `"${token}"` : token))),
  )
}
