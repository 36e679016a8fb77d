"""Answers whether a TFLite file fits a microcontroller that runs TFLite Micro.

TFLite Micro runs the file's operators as they are, in the shapes that the file declares. So this
package reads the file's tables, and not nncli's graph. Its facts are those of TFLite Micro's
reference kernels, and the tests compare them with its Python build.
"""
