import { accessSync, constants, writeFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { messageOf } from '../../errors'
import { pageHtml } from '../page/html'
import { serve } from '../page/serve'
import { panelText, tableText } from '../page/text'
import type { View } from '../page/view'
import { printable } from '../terminal'
import { CHART_STEP_MS } from './database'
import { Lab } from './lab'
import {
  DEFENCES,
  parseDefences,
  parseScenarios,
  SCENARIO_NAMES,
  SCENARIOS,
  type Setting,
  settingOf,
} from './scenarios'
import { introOf, labView, panelOf, SIDES, shortfallsOf, summaryOf, type Trial } from './view'

export interface LabFlags {
  scenario: string
  defences?: string
  rate: number
  duration: number
  processes: number
  json?: boolean
  html?: string
  serve?: number
}

function trialsOf(setting: Setting, scenarios: string, defences: string | undefined): Trial[] {
  return parseScenarios(scenarios).map((scenario) => {
    return { scenario, setting, defences: defences === undefined ? SCENARIOS[scenario] : parseDefences(defences) }
  })
}

async function conduct(lab: Lab, trial: Trial, onProgress?: () => void): Promise<void> {
  const { setting, scenario } = trial
  for (const side of SIDES) {
    const defences = side === 'defended' ? trial.defences : []
    trial[side] = await lab.run({ ...setting, scenario, defences }, (loadsPerSecond) => {
      trial.running = { side, loadsPerSecond }
      onProgress?.()
    })
  }
  trial.running = undefined
}

function progressOf({ scenario, running, setting }: Trial): string {
  const seconds = Math.floor(((running?.loadsPerSecond.length ?? 0) * CHART_STEP_MS) / 1000)
  return running ? `Running ${scenario}, ${running.side}: ${seconds} of ${setting.durationMs / 1000} s` : 'Preparing'
}

function showProgress(line: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r${line}\x1b[K`)
}

async function report(lab: Lab, setting: Setting, trials: Trial[], { json, html }: LabFlags): Promise<void> {
  if (!json) console.log(`${introOf(setting).replaceAll('. ', '.\n')}\n`)
  for (const trial of trials) {
    await conduct(lab, trial, () => showProgress(progressOf(trial)))
    showProgress('')
    if (!json) console.log(`${panelText({ ...panelOf(trial), table: undefined })}\n`)
    else for (const shortfall of shortfallsOf(trial)) console.error(shortfall)
  }
  console.log(json ? JSON.stringify(trials) : tableText(summaryOf(trials)).join('\n'))
  if (html === undefined) return
  writeFileSync(html, pageHtml('lab', { view: labView(setting, trials) }))
  console[json ? 'error' : 'log'](`\nReport: ${printable(resolve(html))}`)
}

function offer(lab: Lab, setting: Setting, port: number): Promise<void> {
  const scenarios = SCENARIO_NAMES.map((name) => ({ name, defences: SCENARIOS[name] }))
  let trials: Trial[] = []
  let isBusy = false
  let banner: View['banner'] = {
    tone: 'plain',
    title: 'pick a scenario, and press Run',
    lines: ['It runs twice: unprotected, and then with the defences that are ticked.'],
  }
  return serve(port, {
    html: pageHtml('lab', { controls: { scenarios, defences: [...DEFENCES] } }),
    view: () => ({ ...labView(setting, trials), banner, busy: isBusy ? progressOf(trials[0]) : undefined }),
    run(query) {
      if (isBusy) throw new Error('a run is going on')
      trials = trialsOf(setting, query.get('scenario') ?? '', query.get('defences') ?? undefined).slice(0, 1)
      isBusy = true
      banner = undefined
      conduct(lab, trials[0])
        .catch((error) => {
          banner = { tone: 'bad', title: 'the run failed', lines: [messageOf(error)] }
        })
        .finally(() => {
          isBusy = false
        })
    },
  })
}

/** If this process is killed, its Redis and its workers notice and end by themselves. */
export async function runLab(flags: LabFlags): Promise<void> {
  const setting = settingOf(flags)
  const trials = trialsOf(setting, flags.scenario, flags.defences)
  // A path that cannot be written should not cost a minute to find out.
  if (flags.html !== undefined) accessSync(dirname(flags.html), constants.W_OK)
  process.stdout.on('error', () => process.exit(1))
  const lab = await Lab.open(setting.processes)
  try {
    if (flags.serve !== undefined) return await offer(lab, setting, flags.serve)
    await report(lab, setting, trials, flags)
  } catch (error) {
    await lab.close()
    throw error
  }
  await lab.close()
}
