-- Does nothing. Called with the keys of two slots, it shows whether the server allows that.
return {'probed'}
