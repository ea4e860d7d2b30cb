import { tagOf } from './contenders'
import type { Entrant } from './entrant'
import { type Cell, fastestLibrary, type Measured, typical } from './results'
import type { Target } from './servers'
import type { Workload } from './workloads'

export interface Plan {
  rounds: number
  seconds: number
  /** Where to write a CPU profile of the only entrant's rounds. */
  profile?: string
}

const PACED_SHARE = 0.8
/** At the default length that is over a second, so that whatever a contender does once a second is in its tail. */
const PACED_LENGTH = 3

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

  const [first] = entrants[0].workers
  if (plan.profile) await first.ask('startProfile')
  for (const entrant of interleaved(entrants, plan.rounds))
    cellOf(entrant).rounds.push(await entrant.round(plan.seconds))
  if (plan.profile) await first.ask('saveProfile', plan.profile)

  const rival = fastestLibrary(measured)
  if (!workload.paced || !rival || plan.profile) return measured
  // A partial run that leaves the rival out meets the rate that it met.
  const rate = measured[rival].paced?.rate ?? Math.round(PACED_SHARE * typical(measured[rival], 'perSecond'))
  const paced = entrants.filter(
    ({ contender }) => !contender.gathers && contender.runs({ ...workload, everyone: false }),
  )
  for (const entrant of interleaved(paced, Math.ceil(plan.rounds / 2))) {
    const [worker] = entrant.workers
    const cell = cellOf(entrant)
    cell.paced ??= { rate, rounds: [] }
    cell.paced.rounds.push(await worker.ask('pace', entrant.variant, rate, plan.seconds * PACED_LENGTH))
    await worker.ask('chores', entrant.variant)
  }
  return measured
}
