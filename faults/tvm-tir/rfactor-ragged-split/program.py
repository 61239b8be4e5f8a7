# schedule: {"do": "split", "block": "Y", "nth": 1, "loop": 3, "number": 4}
# schedule: {"do": "split", "block": "Y", "nth": 1, "loop": 0, "number": 2}
# schedule: {"do": "rfactor", "block": "Y", "nth": 0, "loop": 2, "number": 4}
# schedule: {"do": "reverse_compute_at", "block": "Y", "nth": 1, "loop": 3, "number": 5}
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
def main(Y: T.Buffer((5,), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(T.int64(5)):
        for j in range(T.int64(5)):
            with T.sblock('Y'):
                vi = T.axis.spatial(T.int64(5), i)
                vj = T.axis.reduce(T.int64(5), j)
                with T.init():
                    Y[vi] = T.int32(0)
                Y[vi] = Y[vi] + 1
