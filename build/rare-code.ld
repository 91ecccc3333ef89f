/* Linux maps a program's code in blocks of 64 KiB or more, and the compiler spreads the helpers that
   all code shares over every block. This puts the code that many runs never reach into blocks of its
   own. A pattern that matches nothing, or too much, costs memory and changes no result. */
SECTIONS {
  .text.rare : {
    /* Templates, diffs and patterns */
    *(.text.*minijinja* .text.*similar* .text.*regex_* .text.*aho_corasick* .text.*jsonpath*)
    /* Services other than Kubernetes */
    *(.text.*octocrab* .text.*serde_path_to_error* .text.*reqwest* .text.*ldap3* .text.*ruzstd*)
    *(.text.*mfd*adapters*git* .text.*mfd*adapters*registry*)
    /* Writing to a cluster, which a wait does not do */
    *(.text.*mfd*engine*appliers* .text.*mfd*engine*canary* .text.*3mfd6render*)
    /* Sorts of long lists, parsers' messages, backtraces and shell completion */
    *(.text.*core*slice4sort* .text.*annotate_snippets* .text.*gimli* .text.*clap_complete*)
  }
} INSERT AFTER .text;
