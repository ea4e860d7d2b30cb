/** Every member of a fleet makes `gets` concurrent gets of one cold key. Times are on the machine's shared clock. */
export async function stampede(fleet, name: string, { gets = 1000, loadMs = 200, lockTtl = 3000 } = {}) {
  const results = await fleet.run(
    async ({ breakwater, sleep, now }, name, gets, loadMs, lockTtl) => {
      const loadsEndedAt = []
      const load = () => sleep(loadMs).then(() => loadsEndedAt.push(now()) && 'row')
      const cache = breakwater.cache({ name, ttl: '1m', lockTtl, load })
      const values = await Promise.all(Array.from({ length: gets }, () => cache.get(1)))
      return { loadsEndedAt, answeredAt: now(), right: values.filter((value) => value === 'row').length }
    },
    name,
    gets,
    loadMs,
    lockTtl,
  )
  const loadsEndedAt = results.flatMap((result) => result.loadsEndedAt)
  return {
    loads: loadsEndedAt.length,
    right: results.reduce((sum, { right }) => sum + right, 0),
    slowestBehindMs: Math.max(...results.map(({ answeredAt }) => answeredAt)) - loadsEndedAt[0],
  }
}

/** 2,000 gets of one key, spread over the two seconds for which its origin throws. Returns the number of loads. */
export async function loadsOfFailingOrigin(fleet, name: string) {
  const loads = await fleet.run(
    async ({ breakwater, sleep, now }, name, gets, endsAt) => {
      let loads = 0
      const load = () => {
        if (now() > endsAt) return 'row'
        loads++
        throw new Error('down')
      }
      const cache = breakwater.cache({ name, ttl: '1m', load })
      const answers = []
      while (answers.length < gets) {
        for (let burst = 0; burst < 5; burst++) answers.push(cache.get(1).catch(() => {}))
        await sleep(Math.max(0, endsAt - now()) / ((gets - answers.length) / 5 + 1))
      }
      await Promise.all(answers)
      return loads
    },
    name,
    2000 / fleet.members.length,
    Number(process.hrtime.bigint()) / 1e6 + 2000,
  )
  return loads.reduce((sum, count) => sum + count)
}
