import { baselines } from './baselines'
import type { Contender } from './contender'
import { libraries } from './libraries'
import { ours } from './ours'

export const contenders = [...ours, ...libraries, ...baselines]
export const OURS = ours[0].name

export function contenderNamed(name: string): Contender {
  const found = contenders.find((contender) => contender.name === name)
  if (found) return found
  throw new Error(`no contender is named '${name}'; there are: ${contenders.map((each) => each.name).join(', ')}`)
}

/** All of one length, so that no contender's keys are shorter for its name. */
export function tagOf(contender: Contender): string {
  return `c${contenders.indexOf(contender).toString(36)}_`
}
