# schedule: {"do": "rfactor", "block": "Y", "nth": 0, "loop": 3, "number": -2}
# schedule: {"do": "reverse_compute_inline", "block": "Y", "nth": 0, "loop": 2, "number": 8}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((1,), 'float32')):
    T.func_attr({'tirx.noalias': True})
    P = T.sblock_alloc_buffer((2, 2), 'int32')
    for i in range(2):
        for j in range(2):
            with T.sblock('P'):
                vi = T.axis.spatial(2, i)
                vj = T.axis.spatial(2, j)
                P[vi, vj] = T.int32(0)
    for i in range(1):
        for j in range(2):
            with T.sblock('Y'):
                vi = T.axis.spatial(1, i)
                vj = T.axis.reduce(2, j)
                with T.init():
                    Y[vi] = T.float32(0.0)
                Y[vi] = Y[vi] + T.Cast('float32', P[0, 0])
