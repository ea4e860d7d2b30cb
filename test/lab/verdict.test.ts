import assert from 'node:assert/strict'
import { test } from 'node:test'
import { bySecond } from '../../src/observe/activity'
import { verdict } from '../../src/observe/verdict'

/** One report for each second of each phase. */
function judge(...phases) {
  const reports = phases
    .flatMap(([seconds, phase]) => Array(seconds).fill(phase))
    .map(({ lead = 0, ...counts }, at) => ({ at: (at + 1) * 1000, ms: 1000, counts, missLeader: { key: '888', lead } }))
  return verdict(bySecond(reports, 0, reports.length))
}
const traffic = (gets, misses, more = {}) => ({ gets, misses, loads: misses, loadedRows: misses, ...more })
const CALM = [30, traffic(10_000, 100)]

test('steady traffic is calm, whatever its hit rate', () => {
  for (const misses of [0, 100, 3000, 7000]) assert.equal(judge([30, traffic(10_000, misses)]).kind, 'calm')
})

test('a handful of misses is no storm, even if they are all there is', () => {
  assert.equal(judge([30, traffic(5, 0)], [3, traffic(5, 5, { lead: 5 })]).kind, 'calm')
})

test('a few empty results among many hits are no penetration', () => {
  assert.equal(judge([30, traffic(10_000, 100, { loadedRows: 10, loadedNulls: 90 })]).kind, 'calm')
})

test('misses piled on one key are a breakdown, though a lock lets only one of them load', () => {
  const { kind, evidence, remedy } = judge(CALM, [1, traffic(10_000, 4100, { loads: 101, lead: 3900 })])
  assert.equal(kind, 'breakdown')
  assert.match(evidence, /'888'/)
  assert.match(remedy, /staleWhileRevalidate/)
})

test('misses on many rows are an avalanche, and still are when it has lasted as long as the calm', () => {
  for (const seconds of [3, 40]) assert.equal(judge(CALM, [seconds, traffic(10_000, 6000)]).kind, 'avalanche')
})

test('a cold start is not excused by its own first seconds', () => {
  for (const seconds of [3, 4, 5]) assert.equal(judge([seconds, traffic(10_000, 8000)]).kind, 'avalanche')
})

test('an avalanche that has become the usual is still one while loads are refused', () => {
  assert.equal(judge([30, traffic(10_000, 6000, { refusals: 4000 })]).kind, 'avalanche')
})

test('mostly empty results are penetration, with or without a calm before', () => {
  const attack = [30, traffic(10_000, 3100, { loadedRows: 100, loadedNulls: 3000 })]
  assert.equal(judge(CALM, attack).kind, 'penetration')
  assert.equal(judge(attack).kind, 'penetration')
})

test('traffic and loads rising together at a steady hit rate is capacity', () => {
  assert.equal(judge(CALM, [3, traffic(50_000, 500)]).kind, 'capacity')
  assert.equal(judge([30, traffic(1000, 300)], [3, traffic(5000, 1500)]).kind, 'capacity')
  assert.equal(judge(CALM, [3, traffic(50_000, 100)]).kind, 'calm')
})

test('the verdict returns to calm after a storm, and to idle without traffic', () => {
  assert.equal(judge(CALM, [5, traffic(10_000, 6000)], [3, CALM[1]]).kind, 'calm')
  assert.equal(judge(CALM, [3, {}]).kind, 'idle')
})

test('a report is shared among the seconds that it covers', () => {
  const report = { at: 2250, ms: 1000, counts: { gets: 400 }, missLeader: { key: '', lead: 0 } }
  assert.deepEqual(
    bySecond([report], 0, 4).map(({ gets }) => gets),
    [0, 300, 100, 0],
  )
})
