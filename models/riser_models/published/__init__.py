"""The methods of the RISER and DeePlexiCon papers: running, importing and training them.

Our own models use nothing from here. Running a bundle needs no torch; importing and training do.
"""
