# schedule: {"do": "split", "block": "Y", "nth": 0, "loop": 2, "number": 8}
# schedule: {"do": "rfactor", "block": "Y", "nth": 0, "loop": -1, "number": 5}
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
def main(Y: T.Buffer((1, 1), 'int64')):
    T.func_attr({'tirx.noalias': True})
    for i in range(1):
        for j in range(1):
            for k in range(1):
                with T.sblock('Y'):
                    vi = T.axis.spatial(1, i)
                    vj = T.axis.spatial(1, j)
                    vk = T.axis.reduce(1, k)
                    with T.init():
                        Y[vi, vj] = T.int64(0)
                    Y[vi, vj] = Y[vi, vj] + T.int64(1)
