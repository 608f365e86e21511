"""Each command's arguments and help. A command imports its work only when it runs, so that `nofluke
--help` stays quick."""
