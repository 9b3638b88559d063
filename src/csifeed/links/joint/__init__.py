"""`layer-mixture`: all layers of a link in one report, and only what is new in it.

The layers share one beam, to which they are turned, one mixture and one range coder. Each is then
coded as `tap-mixture` codes an eigenvector, with tables of its own. The terminal traces what each
length would gain for each layer, and splits the bits where the slopes are equal. The base station
takes out of each layer what lies along the earlier ones, so no bit goes to that.

With memory, a report may instead hold the differences from the last decoded layers. The terminal
codes both kinds and sends the better one.
"""
