// Waypost's plugin for OpenCode. It passes OpenCode's events to `waypost hook`.
import { spawn, spawnSync } from "node:child_process"

const COMMAND = ["waypost"]

const TIMEOUT_MS = 10000

export const Waypost = async (context) => {
  const cwd = context?.directory ?? process.cwd()
  const [program, ...words] = [...COMMAND, "hook", "--host", "opencode"]
  const briefings = new Map() // for each session, a promise of the text for its system prompt
  const parents = new Map() // for each subagent's session, the session that it works for

  const payload = (name, id, more) =>
    JSON.stringify({
      hook_event_name: name,
      session_id: parents.get(id) ?? id,
      agent_id: parents.has(id) ? id : undefined,
      cwd,
      ...more,
    })

  // The text that Waypost has for the model. Any failure means that there is none.
  const ask = (name, id, more) =>
    new Promise((resolve) => {
      const child = spawn(program, words, { stdio: ["pipe", "pipe", "ignore"], windowsHide: true })
      const chunks = []
      const timer = setTimeout(() => (child.kill(), resolve("")), TIMEOUT_MS)
      const finish = () => (clearTimeout(timer), resolve(Buffer.concat(chunks).toString()))
      child.on("error", finish).on("close", finish)
      child.stdout.on("data", (chunk) => chunks.push(chunk))
      child.stdin.on("error", () => {}).end(payload(name, id, more))
    })
      .then((reply) => JSON.parse(reply).hookSpecificOutput.additionalContext)
      .catch(() => "")

  // Asked for once, and again after a compaction: a changing system prompt defeats the cache.
  const briefing = (id) => {
    if (!briefings.has(id)) briefings.set(id, ask("SessionStart", id, { source: "startup" }))
    return briefings.get(id)
  }

  // Synchronous, since nothing is awaited once the process is on its way out.
  const end = (id) => {
    if (!briefings.delete(id) || parents.has(id)) return
    const input = payload("SessionEnd", id, { reason: "exit" })
    spawnSync(program, words, { input, timeout: TIMEOUT_MS, windowsHide: true })
  }
  const endAll = () => [...briefings.keys()].forEach(end)

  const safely = (hook) => async (input, output) => {
    try {
      await hook(input, output)
    } catch {
      // A fault of ours must not stop the session.
    }
  }
  process.once("exit", safely(endAll))

  return {
    event: safely(({ event: { type, properties } }) => {
      const id = properties?.sessionID ?? properties?.info?.id
      const parent = type.startsWith("session.") && properties?.info?.parentID
      if (parent) parents.set(id, parents.get(parent) ?? parent)
      if (type === "session.compacted") {
        briefings.set(id, ask("SessionStart", id, { source: "compact" }))
      }
      if (type === "session.deleted") end(id)
      if (type === "server.instance.disposed") endAll()
    }),
    "chat.message": safely(async ({ sessionID }, { parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      await briefing(sessionID)
      const prompt = typed.map((part) => part.text).join("\n")
      const news = await ask("UserPromptSubmit", sessionID, { prompt })
      if (news) briefings.set(sessionID, `${await briefing(sessionID)}\n\n${news}`)
    }),
    "experimental.chat.system.transform": safely(async ({ sessionID }, output) => {
      const text = sessionID && (await briefing(sessionID))
      if (text) output.system.push(text)
    }),
    "experimental.session.compacting": safely(({ sessionID }) => ask("PreCompact", sessionID)),
    "tool.execute.after": safely(async ({ sessionID }, output) => {
      const text = await ask("PostToolUse", sessionID)
      if (!text) return
      if (Array.isArray(output.content)) output.content.push({ type: "text", text })
      else output.output = `${output.output ?? ""}\n\n${text}`
    }),
    "shell.env": safely(({ sessionID }, { env }) => {
      if (!sessionID || process.env.WAYPOST_ACTOR) return
      env.WAYPOST_ACTOR = `opencode:${(parents.get(sessionID) ?? sessionID).slice(-12)}`
    }),
  }
}
