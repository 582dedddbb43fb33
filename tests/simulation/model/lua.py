"""Runs scripts in Lua 5.1, with Redis's conversions between Lua values and replies."""

import functools

from lupa import lua51

from tests.simulation.model.protocol import Refusal, Status

_VALUE, _ARRAY = 1, 2  # A reply crosses into Lua as its kind and its values, which is fastest.
_SANDBOX = b"""
local command = ...
local function convert(kind, ...)
  if kind == 1 then return ... elseif kind == 2 then return {...} end
  return {[kind] = ...}
end
local function checked(kind, ...)
  if kind == 'err' then error(convert(kind, ...)) end
  return convert(kind, ...)
end
redis = {pcall = function(...) return convert(command(...)) end,
         call = function(...) return checked(command(...)) end}
KEYS, ARGV = {}, {}
setmetatable(_G, {
  __index = function(_, name) error('nonexistent global variable ' .. name) end,
  __newindex = function(_, name) error('attempt to create the global variable ' .. name) end})

local function run(script, keys, ...)
  local words = {...}
  KEYS, ARGV = {unpack(words, 1, keys)}, {unpack(words, keys + 1)}
  local fine, reply = pcall(script)
  if fine or type(reply) == 'table' then return reply end
  return {err = 'ERR ' .. tostring(reply)}
end
return run, function(source) return assert(loadstring(source, '@user_script')) end
"""


class Interpreter:
    """Scripts leave no state in it, so all servers share one."""

    def __init__(self):
        self._lua = lua51.LuaRuntime(encoding=None, unpack_returned_tuples=True)
        self._run, compile_source = self._lua.execute(_SANDBOX, self._command)
        self.compile = functools.cache(compile_source)
        self._commands = self._failure = None

    def run(self, script, key_count, words, commands):
        """`commands` has the functions that `redis.call` may call, by name."""
        self._commands, self._failure = commands, None
        reply = self._from_lua(self._run(script, key_count, *words))
        if self._failure is not None:
            raise self._failure
        return reply

    def _command(self, name, *words):
        try:
            words = [each if type(each) is bytes else b"%.17g" % each for each in words]
            reply = self._commands[name](*words)
        except Refusal as refusal:
            return b"err", str(refusal).encode()
        except Exception as error:  # A gap in the model, which a script's pcall must not hide.
            self._failure = error
            raise
        if type(reply) is list:
            return _ARRAY, *[
                False if each is None else self._lua.table(*each) if type(each) is list else each
                for each in reply
            ]
        if type(reply) is Status:
            return b"ok", bytes(reply)
        return _VALUE, False if reply is None else reply

    def _from_lua(self, value):
        kind = type(value)
        if kind is bytes or kind is int:
            return value
        if kind is float or value is True:
            return int(value)
        if value is None or value is False:
            return None
        items = []
        while (item := value[len(items) + 1]) is not None:
            items.append(self._from_lua(item))
        if not items and value[b"err"] is not None:
            return Refusal(value[b"err"].decode()).for_client()
        return items or value[b"ok"] or []


interpreter = functools.cache(Interpreter)
