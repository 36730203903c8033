"""Read models of an archived run: tables, maps, reels, repeats and the summary."""
