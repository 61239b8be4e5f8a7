"""`graphfuzz completion`. typer's own loses track in bash after a `:` or an `=`, and starts twice in fish."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer import Argument, Option

from graphfuzz.campaign.modes import DEFAULT, MODES, choices
from graphfuzz.cli.help import summary
from graphfuzz.sandbox.target import known_targets
from graphfuzz.triage.status import MARKS


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


# Each asks this command with --line. It prints the words, or exits 1 where the shell should offer files.
_SCRIPTS = {
    Shell.BASH: r"""
_graphfuzz() {
    local words
    if words=$(graphfuzz completion bash --line="${COMP_LINE:0:COMP_POINT}" --part="$2" 2>/dev/null); then
        COMPREPLY=()
        [[ -z $words ]] || mapfile -t COMPREPLY <<<"$words"
        [[ $words != *@ ]] || compopt -o nospace
    else
        compopt -o default
    fi
}
complete -F _graphfuzz graphfuzz
""",
    Shell.ZSH: r"""
#compdef graphfuzz
_graphfuzz() {
    local listed
    if listed=$(graphfuzz completion zsh --line="${words[1,CURRENT-1]} $PREFIX" 2>/dev/null); then
        local -a all=(${(f)listed})
        local -a whole=(${all:#*@}) unfinished=(${(M)all:#*@})
        _describe graphfuzz whole -- unfinished -S ''
    else
        compset -P '--[^=]#='
        _files
    fi
}
if [[ $funcstack[1] == _graphfuzz ]]; then _graphfuzz "$@"; else compdef _graphfuzz graphfuzz; fi
""",
    Shell.FISH: r"""
function __graphfuzz_words
    graphfuzz completion fish --line=(commandline -cp | string collect) 2>/dev/null
    and return
    set -l parts (string match -r -- '^(--[^=]*=|)(.*)' (commandline -ct))
    printf '%s\n' $parts[2](__fish_complete_path $parts[3])
end
complete -c graphfuzz -f -a '(__graphfuzz_words)'
""",
}
_FILES = ("FILE", "DIR", "PATH", "MODEL", "FINDING")  # in the name of a value
_BACKEND_FLAGS = {"--backend", "--old", "--new"}
_SETTINGS = {"exclude_operators": "operators"}  # where a flag takes the words of another

Offers = dict[str, str]  # words, with what each is for


def completion(
    context: typer.Context,
    shell: Annotated[Shell, Argument(metavar="SHELL", help="bash, zsh or fish.")],
    line: Annotated[str | None, Option(hidden=True)] = None,
    part: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Print the script that completes commands, flags and values in a shell."""
    if line is None:
        print(_SCRIPTS[shell].strip())
        return
    *before, word = _words(line)
    offers = _offers(context.find_root(), before[1:], word)
    if offers is None:
        raise typer.Exit(1)
    for offer, purpose in offers.items():
        if not offer.startswith(word):
            continue
        if shell == Shell.BASH:  # it replaces only the `part` after the last `:`, `=` or `@`
            print(offer[len(word.removesuffix(part)) :])
        elif shell == Shell.ZSH:
            print(offer.replace(":", r"\:") + (f":{purpose}" if purpose else ""))
        else:
            print(f"{offer}\t{purpose}")


def _words(line: str) -> list[str]:
    """The last is the one under the cursor, which may be empty or lack its closing quote."""
    for ending in ("$", "$'", '$"'):
        with suppress(ValueError):
            *before, last = shlex.split(line + ending)
            return [*before, last.removesuffix("$")]
    return [""]


def _offers(root: Any, before: Sequence[str], word: str) -> Offers | None:
    """None for the names of files."""
    commands = root.command.commands
    if not before and not word.startswith("-"):
        return {name: summary(command) for name, command in commands.items()}
    if before and before[0] not in commands:
        return {}
    params = (commands[before[0]] if before else root.command).get_params(root)
    shown = [param for param in params if param.param_type_name == "option" and not param.hidden]
    flags = {name: flag for flag in shown for name in (*flag.opts, *flag.secondary_opts)}
    valued = {name: flag for name, flag in flags.items() if not flag.is_flag}
    name, is_joined, value = word.partition("=")
    if before and before[-1] in valued:
        return _values(valued[before[-1]], word, before)
    if is_joined and name in valued:
        values = _values(valued[name], value, before)
        return values and {f"{name}={offer}": purpose for offer, purpose in values.items()}
    if word.startswith("-"):
        return {name: (flag.help or "").partition(" [default")[0] for name, flag in flags.items()}
    if not (arguments := [param for param in params if param.param_type_name == "argument"]):
        return {name: flag.help or "" for name, flag in flags.items() if name.startswith("--")}
    given = sum(not w.startswith("-") and previous not in valued for previous, w in pairwise(before))
    if not given and (arguments[0].metavar or "").startswith("STATUS"):
        return dict.fromkeys(MARKS, "")
    return _values(arguments[min(given, len(arguments) - 1)], word, before)


def _values(param: Any, word: str, before: Sequence[str]) -> Offers | None:
    metavar = param.metavar or ""
    if _BACKEND_FLAGS.intersection(param.opts):
        return dict.fromkeys(_backends(word), "")
    if listed := getattr(param.type, "choices", None) or (metavar.split("|") if "|" in metavar else ()):
        return dict.fromkeys(map(str, listed), "")
    if any(name in metavar for name in _FILES):
        return None
    setting = _SETTINGS.get(param.name, param.name)
    spelled = " ".join(before).replace("--mode=", "--mode ").split()
    named = next((MODES.get(name) for flag, name in pairwise(spelled) if flag == "--mode"), None)
    words = named.choices.get(setting, ()) if named else DEFAULT.choices.get(setting) or choices(setting)
    return dict.fromkeys(_in_list("", word, words), "")


def _backends(word: str) -> Iterator[str]:
    """Their names, or the levels of one."""
    targets = known_targets()
    spec, has_levels, levels = word.rpartition(":")
    if not has_levels:
        yield from (f"{name}@" if target.backend.argument else name for name, target in targets.items())
    elif (target := targets.get(spec.partition("@")[0])) and not target.backend.argument:
        yield from _in_list(f"{spec}:", levels, target.backend.levels)


def _in_list(lead: str, typed: str, words: Sequence[str]) -> Iterator[str]:
    """The last of several words with commas between."""
    earlier = typed.split(",")[:-1]
    return (lead + ",".join([*earlier, word]) for word in words if word not in earlier)
