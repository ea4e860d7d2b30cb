import { tagOf } from './contenders'
import type { Entrant } from './entrant'
import { profiled } from './profile'
import { type Cell, fastestLibrary, type Measured, type Profile, typical } from './results'
import type { Target } from './servers'
import type { Workload } from './workloads'

export interface Plan {
  rounds: number
  seconds: number
}

const PACED_SHARE = 0.8
/** At the default length that is over a second, so that whatever a contender does once a second is in its tail. */
const PACED_LENGTH = 4
const PROFILED_ROUNDS = 5

/** Each round starts with a different entrant, so that none always follows the same one. */
function* interleaved<T>(entrants: T[], rounds: number): Generator<T> {
  for (let round = 0; round < rounds; round++) {
    for (let at = 0; at < entrants.length; at++) yield entrants[(round + at) % entrants.length]
  }
}

/** Measures one workload. What it returns replaces the entrants' cells in `earlier`, and keeps the others. */
export async function measure(workload: Workload, entrants: Entrant[], target: Target, plan: Plan, earlier: Measured) {
  const measured = { ...earlier }
  const cellOf = ({ contender }: Entrant): Cell => measured[contender.name]
  for (const entrant of entrants) {
    await entrant.chooseVariant(plan.seconds)
    const bytes = workload.sized ? await target.sizeOf(tagOf(entrant.contender)) : undefined
    measured[entrant.contender.name] = { variant: entrant.variant, seconds: plan.seconds, rounds: [], bytes }
  }

  for (const entrant of interleaved(entrants, plan.rounds))
    cellOf(entrant).rounds.push(await entrant.round(plan.seconds))

  const rival = fastestLibrary(measured)
  if (!workload.paced || !rival) return measured
  // A partial run that leaves the rival out meets the rate that it met.
  const rate = measured[rival].paced?.rate ?? Math.round(PACED_SHARE * typical(measured[rival], 'perSecond'))
  const paced = entrants.filter(
    ({ contender }) => !contender.gathers && contender.runs({ ...workload, everyone: false }),
  )
  for (const entrant of interleaved(paced, Math.ceil(plan.rounds / PACED_LENGTH))) {
    const [worker] = entrant.workers
    const cell = cellOf(entrant)
    cell.paced ??= { rate, rounds: [] }
    cell.paced.rounds.push(await worker.ask('pace', entrant.variant, rate, plan.seconds * PACED_LENGTH))
    await worker.ask('chores', entrant.variant)
  }
  return measured
}

/** A few long rounds for each entrant under the profiler, of which the one with the middle speed is kept. */
export async function profile(entrants: Entrant[], { rounds, seconds }: Plan) {
  const taken = new Map(entrants.map((entrant) => [entrant, [] as Profile[]]))
  for (const entrant of entrants) await entrant.chooseVariant(seconds)
  for (const entrant of interleaved(entrants, PROFILED_ROUNDS)) {
    const round = () => entrant.round((rounds * seconds) / PROFILED_ROUNDS)
    const { result, shares } = await profiled(entrant.workers[0].pid, round)
    taken.get(entrant)?.push({ ...result, shares })
  }
  const middle = (profiles: Profile[]) => profiles.sort((a, b) => a.perSecond - b.perSecond)[PROFILED_ROUNDS >> 1]
  return Object.fromEntries([...taken].map(([{ contender }, profiles]) => [contender.name, middle(profiles)]))
}
