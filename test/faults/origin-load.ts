// Steady traffic from a fleet to a counted origin, for the budget's tests and figures. Tasks travel as text.

/** Starts `perSecond` gets a second in each member, of ids drawn evenly from `ids`. */
export function startTraffic(fleet, options: { perSecond: number; ids: number; loadMs: number }) {
  return fleet.run(({ breakwater, state, sleep, now }, { perSecond, ids, loadMs }) => {
    const log = { loads: [], states: [], gets: [], failures: [] }
    Object.assign(state, { log, open: 0 })
    breakwater.on('redis', (event) => log.states.push({ state: event.state, at: now() }))
    async function load(id) {
      log.loads.push(now())
      await sleep(loadMs)
      return { id }
    }
    state.cache = breakwater.cache({ name: 'row', ttl: '10m', load })
    async function get() {
      const start = now()
      state.open++
      await state.cache.get(Math.floor(Math.random() * ids)).catch(({ code }) => log.failures.push(code))
      state.open--
      log.gets.push([start, now() - start])
    }
    const startedAt = now()
    let sent = 0
    state.timer = setInterval(() => {
      for (const due = ((now() - startedAt) * perSecond) / 1000; sent < due; sent++) get()
    }, 2)
  }, options)
}

/** Stops the traffic and gives each member's log: with `drain`, once its last get has settled. */
export function stopTraffic(fleet, { drain }: { drain: boolean }) {
  return fleet.run(async ({ state, sleep }, drain) => {
    clearInterval(state.timer)
    while (drain && state.open > 0) await sleep(10)
    return state.log
  }, drain)
}

/** The most moments that any window of one second holds. */
export function peakSecond(moments: number[]): number {
  const sorted = moments.toSorted((a, b) => a - b)
  let [first, peak] = [0, 0]
  sorted.forEach((moment, last) => {
    while (moment - sorted[first] >= 1000) first++
    peak = Math.max(peak, last - first + 1)
  })
  return peak
}

export const rateBetween = (moments: number[], from: number, to: number) =>
  (moments.filter((moment) => from <= moment && moment < to).length * 1000) / (to - from)
