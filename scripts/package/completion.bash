# Completion for Gyre's programs. It reads their --help, so that the two cannot differ.
# shellcheck shell=bash

_gyre() {
	local program=$1 word=$2 help commands given words

	help=$("$program" --help 2>/dev/null)
	commands=$(sed -n '/^[Cc]ommands:$/,/^$/s/^  \([a-z][a-z0-9_]*\).*/\1/p' <<<"$help")
	for given in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ -n $commands && $'\n'$commands$'\n' == *$'\n'"$given"$'\n'* ]] || continue
		commands=''
		help=$("$program" "$given" --help 2>/dev/null)
		break
	done

	words=$commands
	[[ $word != -* ]] || words=$(sed -n 's/^  \(-\([^ ]\| [^ ]\)*\).*/ \1/p' <<<"$help" |
		grep -oE ' --?[[:alnum:]][[:alnum:]_-]*')
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _gyre nvmf_tgt iscsi_tgt vhost bdevperf nvme_perf nvme_identify blob_tool \
	rpc.py gyre_top.py
