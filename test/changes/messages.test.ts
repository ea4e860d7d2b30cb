import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { formatPosition, parsePosition, positionKey } from '../../src/changes/binlog-position'
import { readMessage } from '../../src/changes/messages'

const source = { connector: 'mysql', db: 'shop', table: 'products', ts_ns: 1.7e18 }
const update = { before: { id: 1 }, after: { id: 2 }, source, op: 'u', ts_ms: 1 }
const canal = { database: 'shop', table: 'products', isDdl: false, pkNames: ['id'], sql: '', data: null, old: null }
const read = (message) => readMessage(['{"id":1}', JSON.stringify(message)])
const rows = (...images) => [{ type: 'rows', table: 'shop.products', rows: images }]

test('Debezium is read in both formats, with and without the schema wrapper', () => {
  for (const event of [update, { schema: { type: 'struct', fields: [] }, payload: update }]) {
    const extended = ['key', '{"id":2}', 'value', JSON.stringify(event), '__DEBEZIUM.NEWKEY', 'x']
    assert.deepEqual(read(event), rows({ id: 1 }, { id: 2 }))
    assert.deepEqual(readMessage(extended), rows({ id: 1 }, { id: 2 }))
  }
  assert.deepEqual(read({ ...update, op: 'c', before: null }), rows({ id: 2 }))
  assert.deepEqual(read({ ...update, op: 'r', before: null }), rows({ id: 2 }))
  assert.deepEqual(read({ ...update, op: 'd', after: null }), rows({ id: 1 }))
  const postgres = { op: 't', source: { ...source, schema: 'public' } }
  assert.deepEqual(read(postgres), [{ type: 'truncate', table: 'public.products' }])
  const ddl = { source, databaseName: 'shop', ddl: 'DROP TABLE products', tableChanges: [] }
  assert.deepEqual(read(ddl), [{ type: 'statement', sql: 'DROP TABLE products', database: 'shop' }])
})

test('tombstones, heartbeats and transaction marks change nothing', () => {
  assert.deepEqual(readMessage(['{"id":1}', 'default']), [])
  assert.deepEqual(readMessage(['key', '{"id":1}', 'value', 'default']), [])
  const others = [null, { schema: null, payload: null }, { ts_ms: 1 }, { status: 'BEGIN', event_count: null }]
  for (const message of [...others, { op: 'm', source }, { ...canal, type: 'QUERY' }])
    assert.deepEqual(read(message), [])
})

test("Canal's old rows are completed from the new ones", () => {
  const message = { ...canal, type: 'UPDATE', data: [{ id: '1', sku: 'b' }], old: [{ sku: 'a' }] }
  assert.deepEqual(read(message), rows({ id: '1', sku: 'a' }, { id: '1', sku: 'b' }))
  assert.deepEqual(read({ ...canal, type: 'DELETE', data: [{ id: '1' }, { id: '2' }] }), rows({ id: '1' }, { id: '2' }))
  assert.deepEqual(read({ ...canal, type: 'TRUNCATE', isDdl: true }), [{ type: 'truncate', table: 'shop.products' }])
  assert.match(
    read({ ...canal, type: 'RENAME', isDdl: true, sql: 'RENAME TABLE a TO products' })[0].sql,
    /a TO products/,
  )
})

test("a plain message's other fields are the row", () => {
  assert.deepEqual(readMessage(['id', '7', 'table', 'shop.products', 'value', 'x']), rows({ id: '7', value: 'x' }))
})

test('a BOM and line ends around the JSON do no harm', () => {
  assert.deepEqual(readMessage(['k', `\ufeff${JSON.stringify(update)}\r\n`]), read(update))
})

test('ids of any size stay exact, and text that looks like a number is left alone', () => {
  const text = fc.string({ unit: fc.constantFrom('"', '\\', ':', ',', ' ', '9007199254740993', 'é') })
  const property = fc.property(fc.bigInt({ min: -(2n ** 64n), max: 2n ** 64n }), text, (id, note) => {
    const json = `{"op":"c","source":{"table":"t"},"after":{"note":${JSON.stringify(note)},"id":${id},"price":1.5e3}}`
    const [row] = readMessage(['k', json])[0].rows
    assert.deepEqual({ ...row, id: `${row.id}` }, { note, id: `${id}`, price: 1500 })
  })
  fc.assert(property, { seed: 7, numRuns: 500 })
})

test('what cannot be read is refused with its reason', () => {
  assert.throws(() => readMessage(['k', '{"op":']), /JSON/)
  assert.throws(() => readMessage(['a', '1', 'b', '2']), /none is 'table' or 'value'/)
  assert.throws(() => readMessage(['table', 'products']), /no row/)
  assert.throws(() => read([1]), /not a JSON object/)
  assert.throws(() => read({ id: 1 }), /neither/)
  assert.throws(() => read({ ...update, op: 'x' }), /op "x"/)
  assert.throws(() => read({ ...update, source: null }), /no table/)
  assert.throws(() => read({ ...update, after: '{"_id":1}' }), /not an object/)
  assert.throws(() => read({ ...canal, type: 'INSERT' }), /no row/)
})

test('the stored binlog position keeps its key and its form', () => {
  const stored = '{"v":1,"server":1,"file":"binlog.000042","created":1767225600,"offset":1337}'
  const position = { server: 1, file: 'binlog.000042', created: 1767225600, offset: 1337 }
  assert.equal(formatPosition(position), stored)
  assert.deepEqual(parsePosition(stored), position)
  assert.equal(positionKey('bw:', 'shop', { products: ['product'] }), 'bw::binlog:edb337c730886278')
  assert.equal(positionKey('', 's', { a: ['x', 'y'], b: ['z'] }), positionKey('', 's', { b: ['z'], a: ['y', 'x'] }))
  for (const other of ['null', '', stored.replace('"v":1', '"v":2'), stored.replace('1337', '-1')]) {
    assert.equal(parsePosition(other), undefined)
  }
})
